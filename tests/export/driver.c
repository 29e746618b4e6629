/* Stands in for the CUDA driver, and notes what a launch tells it. */
#include <stdint.h>
#include <string.h>

int failure, loads, count, sizes[64];
unsigned char config[32], arguments[64][128], image[4];
void *stream;

int cuLibraryLoadData(void **library, const void *code) {
    memcpy(image, code, sizeof image);
    *library = &loads;
    loads++;
    return 0;
}

int cuLibraryGetKernel(void **kernel, void *library) { return *kernel = &count, library != &loads; }
int cuKernelGetFunction(void **function, void *kernel) { return *function = sizes, kernel != &count; }
int cuFuncSetAttribute(void *function) { return function != sizes; }

int cuTensorMapEncodeTiled(char *map, int type, int rank, void *base, const void *shape,
                           const void *strides, const void *box, const void *steps, int interleave,
                           int swizzle, int promotion, int fill) {
    const char options[16] = {type, rank, base != 0, interleave, swizzle, promotion, fill};
    memcpy(map, shape, 40);
    memcpy(map + 40, strides, 32);
    memcpy(map + 72, box, 20);
    memcpy(map + 92, steps, 20);
    memcpy(map + 112, options, 16);
    return (uintptr_t)map % 64;
}

int cuMemsetD8Async(void *address, unsigned char value, size_t size, void *given) {
    memset(address, value, size);
    return given == (void *)7 ? failure : 1;
}

int cuLaunchKernelEx(const char *given, void *function, void **pointers, void *extra) {
    memcpy(config, given, 28);
    memcpy(&stream, given + 32, 8);
    memcpy(config + 28, given + 48, 4);
    for (int i = 0; i < count; i++) memcpy(arguments[i], pointers[i], sizes[i]);
    return function == sizes && !extra ? failure : 1;
}
