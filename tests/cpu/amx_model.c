// A model of AMX, after Intel's manual. It carries out each instruction that raises SIGILL.
#define _GNU_SOURCE
#include <math.h>
#include <signal.h>
#include <stdint.h>
#include <string.h>
#include <ucontext.h>

enum { NO_PREFIX, PREFIX_66, PREFIX_F3, PREFIX_F2 };
enum { CONFIGURE = 0x49, MOVE = 0x4B, MULTIPLY_BF16 = 0x5C, MULTIPLY_BYTES = 0x5E };

// How many products were done, how many instructions would have faulted, and how many threads
// have not released their registers.
_Atomic long products, faults, configured;

static __thread __attribute__((tls_model("initial-exec"))) struct State {
    struct {
        uint8_t palette, start_row, reserved[14];
        uint16_t bytes[16];
        uint8_t rows[16];
    } config;
    uint8_t tiles[8][16][64];
} *state;
static struct State states[64];
static _Atomic int threads;
static struct sigaction earlier;

static const int REGISTERS[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
                                REG_RSI, REG_RDI, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                REG_R12, REG_R13, REG_R14, REG_R15};

static int is_usable(int tile) { return state->config.palette && state->config.rows[tile]; }

static int configure(const uint8_t *config) {
    configured -= state->config.palette;
    memset(state, 0, sizeof *state);
    if (!config) return 1;
    memcpy(&state->config, config, 64);
    configured += state->config.palette;
    int is_valid = state->config.palette == 1;
    for (int i = 1; i < 16; i++) is_valid &= !config[i];
    for (int i = 0; i < 16; i++) {
        int bytes = state->config.bytes[i], rows = state->config.rows[i];
        is_valid &= bytes <= (i < 8 ? 64 : 0) && rows <= 16 && !bytes == !rows;
    }
    return is_valid;
}

static float flushed(float x) { return fpclassify(x) == FP_SUBNORMAL ? copysignf(0, x) : x; }

static float widened(const uint8_t *half) {
    float x = 0;
    memcpy((char *)&x + 2, half, 2);
    return flushed(x);
}

static void add_bf16(uint8_t *sum, int a, int b, int m, int n) {
    float halves[2] = {0, 0}, total;
    for (int k = 0; k < state->config.rows[b]; k++)
        for (int i = 0; i < 2; i++) {
            float x = widened(&state->tiles[a][m][4 * k + 2 * i]);
            float y = widened(&state->tiles[b][k][4 * n + 2 * i]);
            halves[i] = flushed(fmaf(x, y, halves[i]));
        }
    memcpy(&total, sum, 4);
    total = flushed(flushed(total) + flushed(halves[0] + halves[1]));
    memcpy(sum, &total, 4);
}

static void add_bytes(uint8_t *sum, int a, int b, int m, int n, int prefix) {
    int is_a_signed = prefix >= PREFIX_F3, is_b_signed = prefix & 1;
    uint32_t total;
    memcpy(&total, sum, 4);
    for (int k = 0; k < 4 * state->config.rows[b]; k++) {
        uint8_t x = state->tiles[a][m][k], y = state->tiles[b][k / 4][4 * n + k % 4];
        total += (is_a_signed ? (int8_t)x : x) * (is_b_signed ? (int8_t)y : y);
    }
    memcpy(sum, &total, 4);
}

static int multiply(int opcode, int prefix, int c, int a, int b) {
    const uint8_t *rows = state->config.rows;
    const uint16_t *bytes = state->config.bytes;
    if (!is_usable(a) || !is_usable(b) || !is_usable(c) || a == b || a == c || b == c) return 0;
    if (rows[a] != rows[c] || bytes[b] != bytes[c] || bytes[a] != 4 * rows[b]) return 0;
    for (int m = 0; m < rows[c]; m++)
        for (int n = 0; n < bytes[c] / 4; n++)
            if (opcode == MULTIPLY_BF16) add_bf16(&state->tiles[c][m][4 * n], a, b, m, n);
            else add_bytes(&state->tiles[c][m][4 * n], a, b, m, n, prefix);
    products++;
    return opcode == MULTIPLY_BYTES || prefix == PREFIX_F3;
}

static int move(int prefix, int tile, uint8_t *address, int64_t stride) {
    for (int i = 0; i < state->config.rows[tile]; i++, address += stride)
        if (prefix == PREFIX_F3) memcpy(address, state->tiles[tile][i], state->config.bytes[tile]);
        else memcpy(state->tiles[tile][i], address, state->config.bytes[tile]);
    return is_usable(tile) && prefix != NO_PREFIX;
}

static void carry_out(int number, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    uint8_t *code = (uint8_t *)registers[REG_RIP], *next = code + 5, *address = 0;
    int opcode = code[3], prefix = code[2] & 3, other = ~code[2] >> 3 & 15;
    int mode = code[4] >> 6, tile = code[4] >> 3 & 7, rm = code[4] & 7;
    int is_known = opcode == CONFIGURE || opcode == MOVE || (opcode | 2) == MULTIPLY_BYTES;
    if (code[0] != 0xC4 || (code[1] & 31) != 2 || !is_known) {
        sigaction(SIGILL, &earlier, 0);
        return;
    }
    if (!state) state = &states[threads++ % 64];
    int64_t stride = 0;
    if (mode != 3 && rm == 4) {
        uint8_t sib = *next++;
        address = (uint8_t *)registers[REGISTERS[(sib & 7) | (~code[1] >> 2 & 8)]];
        stride = registers[REGISTERS[(sib >> 3 & 7) | (~code[1] >> 3 & 8)]] << (sib >> 6);
        if (mode == 1) address += (int8_t)*next++;
    } else if (mode == 0 && rm == 5) {
        int32_t distance;
        memcpy(&distance, next, 4);
        address = (next += 4) + distance;
    }
    int is_valid;
    if (opcode == CONFIGURE && prefix == PREFIX_F2) {
        memset(state->tiles[tile], 0, sizeof state->tiles[tile]);
        is_valid = is_usable(tile);
    } else if (opcode == CONFIGURE) is_valid = configure(address) && prefix == NO_PREFIX;
    else if (opcode == MOVE) is_valid = move(prefix, tile, address, stride);
    else is_valid = multiply(opcode, prefix, tile, rm, other);
    faults += !is_valid;
    registers[REG_RIP] = (greg_t)next;
}

void install(void) {
    struct sigaction action = {.sa_sigaction = carry_out, .sa_flags = SA_SIGINFO};
    sigaction(SIGILL, &action, &earlier);
}

void uninstall(void) { sigaction(SIGILL, &earlier, 0); }
