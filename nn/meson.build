sources += files(
  'activations.cpp',
  'class_losses.cpp',
  'data/dataset.cpp',
  'data/mnist.cpp',
  'elementwise_losses.cpp',
  'linear.cpp',
  'metrics/confusion.cpp',
  'metrics/confusion_views.cpp',
  'module.cpp',
  'optim.cpp',
  'optim_options.cpp',
  'optim_state.cpp',
)
subdir('image')
subdir('sequence')
subdir('io')
subdir('training')
