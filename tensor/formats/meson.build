sources += files('elements.cpp', 'file.cpp', 'gzip.cpp', 'npy.cpp', 'safetensors.cpp')
private_dependencies += dependency('nlohmann_json', version: '>=3.9', include_type: 'system')
