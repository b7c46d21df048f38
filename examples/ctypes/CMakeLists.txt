cmake_minimum_required(VERSION 3.21)
project(scaler LANGUAGES CXX HIP)

add_library(scaler SHARED csrc/scale.hip)
