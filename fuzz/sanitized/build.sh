# Sourced at the root of the checkout, with $python set. Builds the kernels with g++'s ASan and UBSan, and defines
# `sanitized_python`, which runs Python with them.
sanitized=$PWD/build/sanitized
PATH=$(dirname "$python"):$PATH

cmake -S . -B "$sanitized" -G Ninja --log-level=WARNING -DFEEDLINE_SANITIZE=ON -DCMAKE_CXX_COMPILER=g++ \
  -DCMAKE_BUILD_TYPE=None -DPython_EXECUTABLE="$python" -Dnanobind_DIR="$("$python" -m nanobind --cmake_dir)"
cmake --build "$sanitized" --parallel "$(nproc)" -- --quiet

# ASan must be loaded early, and finds C++ exceptions only if their library is there by then. Python's own allocator
# would hide overruns of small objects, and it frees too little at exit for a check of leaks.
sanitized_python() {
  LD_PRELOAD="${preload:-} $(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)" \
    ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:malloc_context_size=2:abort_on_error=1:verify_asan_link_order=0 \
    UBSAN_OPTIONS=print_stacktrace=1:abort_on_error=1 PYTHONMALLOC=malloc \
    PYTHONPATH=$PWD/fuzz/sanitized${PYTHONPATH:+:$PYTHONPATH} PYTHONPYCACHEPREFIX=$sanitized/pycache \
    "$python" "$@"
}
