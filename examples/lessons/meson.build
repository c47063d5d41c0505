# Each lesson's exit status says whether it came out as docs/tutorial.md tells.
lessons = [
  '1_tape', '2_line', '3_spirals', '4_log_softmax', '5_unbalanced', '6_own_op', '7_differential_equation',
  '8_own_autograd', '9_forward_mode', '10_broadcasting', '11_matmul', '12_step_size', '13_vanishing',
]
foreach lesson : lessons
  # The work is in the library, so these are built for a short compile.
  program = executable(lesson, lesson + '.cpp', dependencies: reel_dep, override_options: ['optimization=0'])
  test('lesson ' + lesson, program, workdir: meson.current_build_dir(), suite: 'lessons', timeout: 120)
endforeach
