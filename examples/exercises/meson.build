# Every solution must pass, and gradcheck must fail every blank.
foreach name, arguments : {'solutions': [], 'blanks': ['--expect-blanks']}
  # The work is in the library, so these are built for a short compile.
  program = executable(name, name + '.cpp', dependencies: reel_dep, override_options: ['optimization=0'])
  test('exercise ' + name, program, args: arguments, suite: 'lessons', timeout: 120)
endforeach
