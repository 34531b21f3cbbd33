
// The arrival count and the number of stages ended, in device memory; and the host's flag.
struct sy_control { u32* arrived; u32* ended; u64* flag; };

// sy_fence orders this thread's accesses before it against those after, for the whole device.
#if defined(__CUDACC_VER_MAJOR__) && __CUDA_ARCH__ >= 700
SY_DEVICE void sy_fence() { asm volatile("fence.acq_rel.gpu;" ::: "memory"); }
#define SY_PAUSE()
#define SY_CONSTANT __grid_constant__
#else
SY_DEVICE void sy_fence() { __threadfence(); }
#define SY_PAUSE() __threadfence()
#define SY_CONSTANT
#endif

template <class Word> SY_DEVICE void sy_move_words(u64 to, u64 from, u64 bytes, u32 thread, u32 threads) {
    for (u32 at = thread; at < bytes / sizeof(Word); at += threads) ((Word*)to)[at] = from ? ((const Word*)from)[at] : 0;
}

// The list is a control block and a count, then steps. A step is a header and its parameters. The
// header has the step's case, the distance to the next header and an operand, 16 bits each.
template <int WORDS> struct sy_list { u64 words[WORDS]; };

SY_DEVICE void sy_walk(const u64* words) {
    const u32 thread = threadIdx.y * SY_BLOCK + threadIdx.x, threads = blockDim.y * SY_BLOCK;
    // A block works alone in a launch of one block, and in the tail of a stage.
    bool alone = gridDim.x == 1;
    for (u32 at = SY_FIRST_STEP;;) {
        const u64 header = words[at];
        const u64* own = words + at + 1;
        const u32 operand = (u16)(header >> 32);
        const u32 block = (alone ? 0 : blockIdx.x * blockDim.y) + threadIdx.y, blocks = (alone ? 1 : gridDim.x) * blockDim.y;
        at += (u16)(header >> 16);
        switch ((u16)header) {
        case SY_SYNC:
            __syncthreads();
            break;
        case SY_MOVE:
            if ((own[0] | own[1] | own[2]) % 8 == 0) sy_move_words<u64>(own[0], own[1], own[2], thread, threads);
            else sy_move_words<u8>(own[0], own[1], own[2], thread, threads);
            break;
        case SY_ARRIVE: {
            // The last block to get here runs the tail. The others go to the step that ends it.
            __syncthreads();
            if (gridDim.x == 1) break;
            bool last = false;
            if (thread == 0) {
                sy_fence();
                last = atomicInc(((const sy_control*)words)->arrived, gridDim.x - 1) == gridDim.x - 1;
                if (last) sy_fence();
            }
            alone = __syncthreads_or(last);
            if (!alone) at = operand;
            break;
        }
        case SY_RELEASE: {
            volatile u32* ended = ((const sy_control*)words)->ended;
            if (alone) __syncthreads();
            if (thread == 0 && alone) {
                sy_fence();
                *ended = (u32)own[0];
            } else if (thread == 0) {
                while (*ended != (u32)own[0]) SY_PAUSE();
                sy_fence();
            }
            if (!alone) __syncthreads();
            alone = gridDim.x == 1;
            break;
        }
        case SY_END:
            if (!alone) return;
            __syncthreads();
            if (thread == 0) {
                // The host reads only the flag, and what was stored in its own memory.
                if (operand) __threadfence_system();
                else sy_fence();
                *(volatile u64*)((const sy_control*)words)->flag = words[SY_FIRST_STEP - 1];
            }
            return;
SY_CASES
        }
    }
}

template <int WORDS> SY_DEVICE void sy_batch(const sy_list<WORDS>& list) {
    __shared__ u64 words[WORDS];
    for (u32 at = threadIdx.y * SY_BLOCK + threadIdx.x; at < WORDS; at += blockDim.y * SY_BLOCK) words[at] = list.words[at];
    __syncthreads();
    sy_walk(words);
}
