subdir('gpt')
subdir('lessons')
