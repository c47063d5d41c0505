# It needs no Google Benchmark, so that it builds on a machine that has only the toolkit.
executable('bench_gpu', 'workloads.cpp', dependencies: reel_dep, build_by_default: get_option('benchmarks').enabled())
