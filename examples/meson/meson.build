project('scaler', 'c')

python = import('python').find_installation(pure: false)

# Meson has no HIP language, so hipcc compiles the kernel. It names no GPU: hipwheel adds the planned ones.
kernel = custom_target(
  input: 'csrc/scale.hip',
  output: 'scale.o',
  command: [find_program('hipcc'), '-O2', '-fPIC', '-c', '@INPUT@', '-o', '@OUTPUT@'],
)
runtime = meson.get_compiler('c').find_library('amdhip64')
python.extension_module('_core', 'csrc/core.c', kernel, dependencies: runtime, subdir: 'scaler', install: true)
python.install_sources('src/scaler/__init__.py', subdir: 'scaler')
