"""WGSL kernels and the wgpu objects that run them. Nothing else imports wgpu."""
