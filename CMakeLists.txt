# Three extension modules with the same bindings (csrc/bindings/*.cpp) over different implementations:
#   _cpu    csrc/<kernel>/*.cpp   always
#   _cuda   kernels/*.cu          where nvcc and a GPU's driver are found
#   _shim   kernels/*.cu, compiled as C++ against tests/shim; with INSEARCH_SHIM, for the tests
cmake_minimum_required(VERSION 3.24)
project(insearch LANGUAGES CXX)

set(INSEARCH_CUDA AUTO CACHE STRING "Build the CUDA module: AUTO, ON or OFF")
set(INSEARCH_SANITIZE "" CACHE STRING "Sanitizers for the C++ code, such as address,undefined")
option(INSEARCH_SHIM "Build the CUDA sources for the CPU, for the tests" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(Threads REQUIRED)

include_directories(csrc)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-fno-math-errno;-fno-trapping-math>")
if(INSEARCH_SANITIZE)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=${INSEARCH_SANITIZE};-fno-sanitize-recover=all;-g1>")
  add_link_options("$<$<LINK_LANGUAGE:CXX>:-fsanitize=${INSEARCH_SANITIZE}>")
endif()

file(GLOB common_sources CONFIGURE_DEPENDS csrc/common/*.cpp csrc/*/host/*.cpp)
file(GLOB binding_sources CONFIGURE_DEPENDS csrc/bindings/*.cpp)
file(GLOB cpu_sources CONFIGURE_DEPENDS csrc/*/*.cpp)
file(GLOB cpu_binding_sources CONFIGURE_DEPENDS csrc/bindings/cpu/*.cpp)
list(REMOVE_ITEM cpu_sources ${common_sources} ${binding_sources})
file(GLOB cuda_sources CONFIGURE_DEPENDS kernels/*.cu)
file(GLOB cuda_binding_sources CONFIGURE_DEPENDS kernels/bindings/*.cpp)

add_library(common OBJECT ${common_sources})
target_link_libraries(common PUBLIC pybind11::module Threads::Threads)

# pybind11 costs each file several seconds, so the bindings of a folder are compiled as one file.
add_library(bindings OBJECT ${binding_sources})
add_library(cpu_bindings OBJECT ${cpu_binding_sources})
foreach(target bindings cpu_bindings)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_link_libraries(${target} PRIVATE pybind11::module)
endforeach()
target_compile_options(bindings PRIVATE -O1)
set_source_files_properties(csrc/module.cpp PROPERTIES COMPILE_OPTIONS -O1)

# A fused multiply-add rounds differently, and a vocabulary must be the same on every processor.
set_source_files_properties(csrc/vocabulary/search.cpp csrc/vocabulary/update.cpp
                            PROPERTIES COMPILE_OPTIONS -ffp-contract=off)

function(add_native_module name)
  Python_add_library(${name} MODULE WITH_SOABI csrc/module.cpp ${ARGN})
  target_compile_definitions(${name} PRIVATE INSEARCH_MODULE=${name})
  target_link_libraries(${name} PRIVATE common bindings)
  install(TARGETS ${name} DESTINATION insearch/native)
endfunction()

add_native_module(_cpu ${cpu_sources})
target_link_libraries(_cpu PRIVATE cpu_bindings)

# AUTO looks afresh at each install, and passes over an nvcc that is too old or that refuses the C++ compiler.
set(build_cuda ${INSEARCH_CUDA})
if(INSEARCH_CUDA STREQUAL "AUTO")
  find_program(nvcc NAMES ${CMAKE_CUDA_COMPILER} $ENV{CUDACXX} nvcc NO_CMAKE_SYSTEM_PATH NO_CACHE)
  find_program(driver NAMES nvidia-smi NO_CACHE)
  set(build_cuda OFF)
  if(nvcc AND NOT (driver OR EXISTS /dev/nvidiactl OR DEFINED ENV{CUDACXX}))
    message(STATUS "Building without CUDA, since this machine has no GPU; -DINSEARCH_CUDA=ON builds it for another")
  elseif(nvcc)
    file(WRITE ${CMAKE_BINARY_DIR}/probe.cu "")
    execute_process(COMMAND ${nvcc} -arch=sm_90 -E probe.cu WORKING_DIRECTORY ${CMAKE_BINARY_DIR}
                    RESULT_VARIABLE refused OUTPUT_QUIET ERROR_VARIABLE reason)
    if(refused)
      message(WARNING "Building without CUDA, since ${nvcc} can't be used: ${reason}")
    else()
      set(build_cuda ON)
      set(CMAKE_CUDA_COMPILER ${nvcc} CACHE FILEPATH "The CUDA compiler")
    endif()
  endif()
endif()
if(build_cuda)
  # The int8 tensor-core instructions need compute capability 8.0; GPUs after 9.0 compile the embedded PTX.
  set(CMAKE_CUDA_ARCHITECTURES "80-real;90" CACHE STRING "CUDA architectures")
  enable_language(CUDA)
  add_native_module(_cuda ${cuda_sources} ${cuda_binding_sources})
  target_include_directories(_cuda PRIVATE kernels kernels/ptx)
  target_compile_options(_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;-lineinfo>")
  set_target_properties(_cuda PROPERTIES CUDA_RUNTIME_LIBRARY Static)
endif()

if(INSEARCH_SHIM)
  foreach(source ${cuda_sources})
    get_filename_component(stem ${source} NAME_WE)
    file(CONFIGURE OUTPUT shim/${stem}.cpp CONTENT "#include \"${source}\"\n")
    list(APPEND shim_sources ${CMAKE_BINARY_DIR}/shim/${stem}.cpp)
  endforeach()
  add_native_module(_shim ${shim_sources} ${cuda_binding_sources} tests/shim/gpu.cpp tests/shim/scheduler.cpp)
  target_include_directories(_shim PRIVATE tests/shim kernels)
  target_compile_options(_shim PRIVATE -O1 -fno-strict-aliasing -Wno-unknown-pragmas -U_FORTIFY_SOURCE)
endif()
