// A scan in one pass over memory. A block takes the next tile, publishes its total, and then looks
// back: from the nearest tile whose running total is published it folds the totals since, in order.
// Tiles are taken in order, so those that it waits for are running. A first launch clears the states.
typedef ELEMENT @T;
enum { @EMPTY, @HAS_TOTAL, @HAS_RUNNING, @TILE = SY_BLOCK * LANE_ITEMS };

// The fold of all tiles before this one, for thread 0.
SY_DEVICE @T @carry(const @params& p, u64 tile, const @T* totals, const @T* running, @T* window) {
    __shared__ u32 nearest;
    const u32 back = threadIdx.x;
    const bool real = back < tile;
    const u64 other = tile - 1 - back;
    if (back == 0) nearest = SY_BLOCK;
    u32 state = @HAS_RUNNING;
    do {
        if (real) {
            while ((state = ((volatile u32*)p.states)[other]) == @EMPTY) __threadfence();
            __threadfence();
        }
    } while (!__syncthreads_or(state == @HAS_RUNNING));
    if (state == @HAS_RUNNING) atomicMin(&nearest, back);
    __syncthreads();
    if (back <= nearest) window[back] = !real ? @identity1() : back == nearest ? running[other] : totals[other];
    __syncthreads();
    @T carry = window[nearest];
    if (back == 0) {
#pragma unroll 8
        for (u32 k = nearest; k > 0; k--) carry = @combine1{p}(carry, window[k - 1]);
    }
    return carry;
}

SY_DEVICE void @run(const @params& p, u32 block, u32 blocks) {
    __shared__ @T items[@TILE];
    __shared__ @T lanes[SY_BLOCK];
    __shared__ @T carry_in;
    __shared__ u64 taken;
    const @combine1 combine{p};
    const u32 lane = threadIdx.x;
    @T *const totals = p.totals, *const running = totals + p.tiles;
    if (p.clearing) {
        for (u64 k = (u64)block * SY_BLOCK + lane; k < p.tiles; k += (u64)blocks * SY_BLOCK) p.states[k] = @EMPTY;
        if (block == 0 && lane == 0) *p.next = 0;
        return;
    }
    for (u64 turn = block; turn < p.tiles; turn += blocks) {
        if (lane == 0) taken = p.tiles == 1 ? 0 : atomicAdd(p.next, 1ull);
        __syncthreads();
        const u64 tile = taken, first = tile * @TILE;
        const u32 count = p.items - first < @TILE ? (u32)(p.items - first) : (u32)@TILE;
        const @T* const from = p.a0 + first + lane;
        @T loaded[LANE_ITEMS];
#pragma unroll
        for (u32 k = 0; k < LANE_ITEMS; k++) loaded[k] = lane + k * SY_BLOCK < count ? from[k * SY_BLOCK] : @identity1();
#pragma unroll
        for (u32 k = 0; k < LANE_ITEMS; k++) items[lane + k * SY_BLOCK] = loaded[k];
        __syncthreads();

        @T* const own = items + lane * LANE_ITEMS;
        @T total = @identity1();
#pragma unroll
        for (u32 k = 0; k < LANE_ITEMS; k++) total = combine(total, own[k]);
        lanes[lane] = total;
        __syncthreads();
        if (lane == 0) {
            total = @identity1();
#pragma unroll 16
            for (u32 k = 0; k < SY_BLOCK; k++) {
                const @T next = combine(total, lanes[k]);
                lanes[k] = total;
                total = next;
            }
            totals[tile] = total;
            __threadfence();
            ((volatile u32*)p.states)[tile] = @HAS_TOTAL;
        }
        __syncthreads();
        const @T before = lanes[lane];
        const @T carry = @carry(p, tile, totals, running, lanes);
        if (lane == 0) {
            running[tile] = combine(carry, total);
            __threadfence();
            ((volatile u32*)p.states)[tile] = @HAS_RUNNING;
            carry_in = carry;
        }
        __syncthreads();

        @T result = combine(carry_in, before);
#pragma unroll
        for (u32 k = 0; k < LANE_ITEMS; k++) {
            const @T next = combine(result, own[k]);
            own[k] = p.c2 ? next : result;
            result = next;
        }
        __syncthreads();
#pragma unroll
        for (u32 k = 0; k < LANE_ITEMS; k++)
            if (lane + k * SY_BLOCK < count) p.a1[first + lane + k * SY_BLOCK] = items[lane + k * SY_BLOCK];
    }
}
