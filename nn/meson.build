sources += files(
  'activations.cpp',
  'class_losses.cpp',
  'data/csv.cpp',
  'data/dataset.cpp',
  'data/mnist.cpp',
  'elementwise_losses.cpp',
  'linear.cpp',
  'metrics/confusion.cpp',
  'metrics/confusion_views.cpp',
  'module.cpp',
  'optim.cpp',
  'optim_options.cpp',
)
subdir('image')
subdir('sequence')
subdir('io')
subdir('training')
