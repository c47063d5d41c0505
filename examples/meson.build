cli11 = dependency('CLI11', required: false, include_type: 'system')

subdir('gpt')
subdir('lessons')
