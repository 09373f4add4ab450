"""The colours that carry meaning, the same in both themes."""

# After Okabe and Ito's palette, whose colours stay apart under colour blindness.
BLUE, SKY, GREEN, AMBER, RED, PINK, GREY = "#0072b2", "#56b4e9", "#009e73", "#e69f00", "#d55e00", "#cc79a7", "#8a9099"
OCHRE = "#b07a00"  # amber, dark enough for text
# From cold to hot. Lightness falls from the second on, so the order holds without telling red from green.
HEAT = ("#9db4c8", "#f2cd5d", "#f0932b", "#d6492a", "#a81a6b")

KIND_COLOURS = {
    "Product": BLUE,
    "Norm": GREEN,
    "Activation": PINK,
    "Element-wise": AMBER,
    "Reduction": SKY,
    "Movement": GREY,
    "Other": "#8c6d46",
}
