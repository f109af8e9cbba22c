# What every program and library needs on some system or with some compiler. This runs once all targets exist.

function(collect_targets folder result)
    get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
    get_directory_property(folders DIRECTORY ${folder} SUBDIRECTORIES)
    foreach(below ${folders})
        collect_targets(${below} more)
        list(APPEND targets ${more})
    endforeach()
    set(${result} ${targets} PARENT_SCOPE)
endfunction()

collect_targets(${CMAKE_SOURCE_DIR} all_targets)

# Zig gives each library a C++ runtime of its own. On Linux that tells types apart by address, so that none
# could catch what another throws. This copy of its code compares their names, as it does elsewhere.
if(TRITFORGE_ZIG AND CMAKE_SYSTEM_NAME STREQUAL "Linux")
    add_library(types-by-name OBJECT ${TRITFORGE_ZIG}/lib/libcxxabi/src/private_typeinfo.cpp)
    target_include_directories(types-by-name PRIVATE ${TRITFORGE_ZIG}/lib/libcxx/src)
    target_compile_options(types-by-name PRIVATE -std=c++23 -fPIC -fvisibility=hidden)
    target_compile_definitions(types-by-name PRIVATE
        _LIBCPP_TYPEINFO_COMPARISON_IMPLEMENTATION=2 _LIBCXXABI_BUILDING_LIBRARY _LIBCPP_BUILDING_LIBRARY)
endif()

if(TRITFORGE_ZIG AND WIN32)
    add_library(own-runtime OBJECT windows/own-runtime.c)
endif()

foreach(target ${all_targets})
    get_target_property(type ${target} TYPE)
    if(TARGET types-by-name AND type MATCHES "EXECUTABLE|SHARED_LIBRARY|MODULE_LIBRARY")
        target_sources(${target} PRIVATE $<TARGET_OBJECTS:types-by-name>)
        target_link_options(${target} PRIVATE LINKER:-Bsymbolic)  # so that each keeps to its own runtime
    endif()
    if(WIN32 AND TRITFORGE_ZIG AND type STREQUAL "SHARED_LIBRARY")
        target_sources(${target} PRIVATE $<TARGET_OBJECTS:own-runtime>)
    endif()
endforeach()
