cmake_minimum_required(VERSION 3.21)
project(scaler LANGUAGES CXX HIP)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
nanobind_add_module(_core FREE_THREADED csrc/core.cpp csrc/scale.hip)
install(TARGETS _core LIBRARY DESTINATION scaler)
