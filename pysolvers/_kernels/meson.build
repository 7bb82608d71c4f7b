cc = meson.get_compiler('c')
openmp = dependency('openmp', required: get_option('openmp'))
numpy = declare_dependency(
  compile_args: [
    '-I' + run_command(py, '-c', 'import numpy; print(numpy.get_include())', check: true).stdout().strip(),
    '-DNPY_NO_DEPRECATED_API=NPY_2_0_API_VERSION',
  ],
)

cython_args = [
  '-I', meson.project_source_root(),
  '-X', 'language_level=3,wraparound=False,cdivision=True,auto_pickle=False',
  '-X', 'boundscheck=' + get_option('checked').to_string('True', 'False'),
]
if get_option('checked')
  sanitizers = ['-fsanitize=address,undefined', '-fno-sanitize-recover=all']
  add_project_arguments(sanitizers, '-g1', '-fno-omit-frame-pointer', language: 'c')
  add_project_link_arguments(sanitizers, language: 'c')
endif
subdir = 'pysolvers/_kernels'

instruction_sets = {'baseline': []}
if host_machine.cpu_family() == 'x86_64' and cc.get_argument_syntax() == 'gcc'
  instruction_sets += {
    'avx2': ['-mavx2', '-mfma'],
    'avx512': ['-mavx512f', '-mavx512vl', '-mavx512dq', '-mavx512bw', '-mfma', '-mprefer-vector-width=512'],
  }
  add_project_arguments('-DPYSOLVERS_X86_BUILDS', language: 'c')
endif

foreach name : ['cg', 'lanczos', 'machine', 'rows', 'tridiagonal']
  py.extension_module(
    name,
    name + '.pyx',
    cython_args: cython_args,
    dependencies: name == 'machine' ? [openmp] : [numpy],
    install: true,
    subdir: subdir,
  )
endforeach

# These let sums and complex products vectorise. Unlike -ffast-math, they keep NaN and infinity.
vector_args = cc.get_supported_arguments(
  '-fassociative-math', '-fno-signed-zeros', '-fno-trapping-math', '-fno-math-errno',
  '-fcx-limited-range', '-ffp-contract=fast', '--param=vect-max-version-for-alias-checks=20',
)

foreach name, flags : instruction_sets
  py.extension_module(
    'native_' + name,
    'native.pyx',
    cython_args: cython_args + ['--module-name', 'pysolvers._kernels.native_' + name],
    c_args: vector_args + flags,
    dependencies: [numpy],
    install: true,
    subdir: subdir,
  )
endforeach

py.install_sources(
  '__init__.py', 'cg.pyi', 'lanczos.pyi', 'machine.pyi', 'native_baseline.pyi', 'rows.pyi',
  'tridiagonal.pyi',
  subdir: subdir,
)
