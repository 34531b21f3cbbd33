// How arguments reach a kernel that was written by hand. The names keep clear of the user's.
typedef bool syclet_bool;
typedef signed char syclet_i8;
typedef short syclet_i16;
typedef int syclet_i32;
typedef long long syclet_i64;
typedef unsigned char syclet_u8;
typedef unsigned short syclet_u16;
typedef unsigned int syclet_u32;
typedef unsigned long long syclet_u64;
typedef float syclet_f32;
typedef double syclet_f64;

struct syclet_write {
    syclet_u64 address;
    template <class T> __device__ operator T*() const { return (T*)address; }
};

struct syclet_read {
    syclet_u64 address;
    template <class T> __device__ operator const T*() const { return (const T*)address; }
};

template <int BYTES> struct syclet_value {
    const syclet_u64* words;
    template <class T> __device__ T as() const {
        static_assert(sizeof(T) == BYTES, "an argument and its parameter differ in size");
        T value;
        for (int k = 0; k < BYTES; k++) ((char*)&value)[k] = ((const char*)words)[k];
        return value;
    }
    template <class T> __device__ operator T() const { return as<T>(); }
};
