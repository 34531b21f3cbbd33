// A scan in one pass over memory. A block takes the next tile, publishes its total, and then looks
// back: from the nearest tile whose running total is published it folds the totals since, in order.
// Tiles are taken in order, so those that it waits for are running. A first launch clears the board.
typedef ELEMENT @T;
enum { @TILE = SY_BLOCK * LANE_ITEMS, @bands = SY_BLOCK / BAND, @WORDS = (sizeof(@T) + 3) / 4 };
union @words { @T value; u32 words[@WORDS]; };

// The board has two entries for each tile. Each 32 bits of one share a word with a mark, so no fence is needed.
SY_DEVICE void @publish(const @params& p, u64 entry, @T value) {
    const @words both = {value};
    for (u32 k = 0; k < @WORDS; k++) ((volatile u64*)p.board)[entry * @WORDS + k] = 1ull << 32 | both.words[k];
}

SY_DEVICE bool @peek(const @params& p, u64 entry, @T& value) {
    @words both;
    u64 marks = ~0ull;
    for (u32 k = 0; k < @WORDS; k++) {
        const u64 word = ((volatile u64*)p.board)[entry * @WORDS + k];
        marks &= word, both.words[k] = (u32)word;
    }
    value = both.value;
    return marks >> 32;
}

// The fold of all tiles before this one, for thread 0.
SY_DEVICE @T @carry(const @params& p, u64 tile, @T* window) {
    __shared__ u32 nearest;
    const u32 back = threadIdx.x;
    if (back == 0) nearest = SY_BLOCK;
    @T total = @identity1(), running = total;
    bool has_running = back >= tile, has_total = has_running;
    do {
        if (back < tile) do {
            has_total = @peek(p, 2 * (tile - 1 - back), total);
            has_running = @peek(p, 2 * (tile - 1 - back) + 1, running);
            if (!has_total) __threadfence_block();
        } while (!has_total);
    } while (!__syncthreads_or(has_running));
    if (has_running) atomicMin(&nearest, back);
    window[back] = has_running ? running : total;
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
    __shared__ @T lanes[@bands * (BAND + 1)];
    __shared__ @T carry_in;
    __shared__ u64 taken;
    const @combine1 combine{p};
    const u32 lane = threadIdx.x, band = lane / BAND;
    if (p.clearing) {
        for (u64 k = (u64)block * SY_BLOCK + lane; k < 2 * @WORDS * p.tiles; k += (u64)blocks * SY_BLOCK) p.board[k] = 0;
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

        // Each band has a cell for each of its lanes, and then one for its total.
        @T* const own = items + lane * LANE_ITEMS;
        @T total = @identity1();
#pragma unroll
        for (u32 k = 0; k < LANE_ITEMS; k++) total = combine(total, own[k]);
        lanes[lane + band] = total;
        __syncthreads();
        if (lane < @bands) {
            @T* const cells = lanes + lane * (BAND + 1);
            total = @identity1();
#pragma unroll
            for (u32 k = 0; k < BAND; k++) {
                const @T next = combine(total, cells[k]);
                cells[k] = total;
                total = next;
            }
            cells[BAND] = total;
        }
        __syncthreads();
        @T before = total = @identity1();
#pragma unroll
        for (u32 k = 0; k < @bands; k++) {
            if (k == band) before = combine(total, lanes[lane + band]);
            total = combine(total, lanes[k * (BAND + 1) + BAND]);
        }
        if (lane == 0) @publish(p, 2 * tile, total);
        const @T carry = @carry(p, tile, lanes);
        if (lane == 0) @publish(p, 2 * tile + 1, combine(carry, total)), carry_in = carry;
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
