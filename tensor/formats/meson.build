basic_sources += files('elements.cpp', 'file.cpp', 'gzip.cpp', 'safetensors.cpp')
further_sources += files('npy.cpp')
private_dependencies += dependency('nlohmann_json', version: '>=3.9', include_type: 'system')
