// A DLL exports every name that it has. These belong to the runtime that Zig links into each, and would clash.
__asm__(".section .drectve\n"
        ".ascii \" -exclude-symbols:atexit,_CRT_INIT,__mingw_module_is_dll,unw_getcontext,__unw_getcontext\"");
