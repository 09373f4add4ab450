"""How another process, such as a second window or the desktop, starts this onnxscope."""

# What makes this Python start onnxscope. -P keeps the working directory's modules from being imported.
START_ARGUMENTS = ["-P", "-c", "from onnxscope.app.cli import main; main()"]
