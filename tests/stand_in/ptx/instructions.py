"""What PTX instructions and special registers mean, as C++."""

INT = r"\.(?P<T>[bsu](?:16|32|64))"
FLOAT = r"(?:\.ftz)?\.(?P<T>f32|f64)"
ANY = r"(?:\.ftz)?\.(?P<T>pred|[bsuf](?:16|32|64))"
DATA = r"\.(?P<T>[bsu]8|[bsuf](?:16|32|64))"
ROUND = r"(?:\.r[nzmp]|\.approx|\.full)?"
SCOPE = r"(?:\.(?:volatile|relaxed|acquire|release|acq_rel|cta|gpu|sys))*"
SPACE = r"(?:\.(?P<space>global|shared|local|const|param)(?:::cta)?)?"
HINT = r"(?:\.(?:nc|ca|cg|cs|lu|cv|wb|wt|L[12]::(?!cache_hint)\w+))*"
RELATIONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}

# Opcode pattern -> C++ value of the destination. The sources are a, b, c, d when read
# as the instruction's type T, and A, B, C, D when read as 64 raw bits.
VALUES = {
    "add" + INT: "a + b",
    "sub" + INT: "a - b",
    r"mul\.lo" + INT: "A * B",
    r"mad\.lo" + INT: "A * B + C",
    r"mul\.wide" + INT: "s64(a) * b",
    r"mad\.wide" + INT: "s64(a) * b + C",
    r"mul\.hi" + INT: "T(Wide<T>(a) * b >> 8 * sizeof(T))",
    "div" + INT: "T(b ? Wide<T>(a) / b : -1)",
    "rem" + INT: "T(b ? Wide<T>(a) % b : -1)",
    "abs" + INT: "a < 0 ? -a : a",
    "shl" + INT: "u32(B) < 64 ? A << u32(B) : 0",
    "shr" + INT: "T(Wide<T>(a) >> least(u32(B), 64u))",
    r"shf\.l\.wrap" + INT: "(B << 32 | a) << (c & 31) >> 32",
    r"shf\.r\.wrap" + INT: "(B << 32 | a) >> (c & 31)",
    "popc" + INT: "__builtin_popcountll(a)",
    "clz" + INT: "(a ? __builtin_clzll(a) : 64) - (64 - 8 * sizeof(T))",
    r"bfind\.shiftamt\.(?P<T>u32)": "a ? __builtin_clz(a) : -1",
    "brev" + INT: "brev(a)",
    "bfe" + INT: "bfe(a, u8(B), u8(C))",
    "bfi" + INT: "bfi(A, B, u8(C), u8(D))",
    "prmt" + INT: "prmt(a, b, c)",
    "lop3" + INT: "lop3(a, b, c, d)",
    "and" + ANY: "A & B",
    "or" + ANY: "A | B",
    "xor" + ANY: "A ^ B",
    "not" + ANY: "~A",
    "mov" + ANY: "A",
    "selp" + ANY: "C & 1 ? A : B",
    "neg" + ANY: "T(-a)",
    "min" + ANY: "least(a, b)",
    "max" + ANY: "most(a, b)",
    "abs" + FLOAT: "fabs(a)",
    "copysign" + FLOAT: "copysign(b, a)",
    "add" + ROUND + FLOAT: "a + b",
    "sub" + ROUND + FLOAT: "a - b",
    "mul" + ROUND + FLOAT: "a * b",
    "div" + ROUND + FLOAT: "a / b",
    "fma" + ROUND + FLOAT: "fma(a, b, c)",
    "rcp" + ROUND + FLOAT: "1 / a",
    "sqrt" + ROUND + FLOAT: "sqrt(a)",
    "rsqrt" + ROUND + FLOAT: "1 / sqrt(a)",
    "ex2" + ROUND + FLOAT: "exp2(a)",
    "lg2" + ROUND + FLOAT: "log2(a)",
    r"setp\.num" + ANY: "a == a && b == b",
    r"setp\.nan" + ANY: "a != a || b != b",
    **{rf"setp\.{k}{ANY}": f"a == a && b == b && a {v} b" for k, v in RELATIONS.items()},
    **{rf"setp\.{k}u{ANY}": f"a != a || b != b || a {v} b" for k, v in RELATIONS.items()},
    r"cvt\.r[nz]\.f16x2\.(?P<T>f32)": "bits(f16(a)) << 16 | bits(f16(b))",
    r"cvta(?:\.to)?\.(?:global|const)\.(?P<T>u64)": "A",
    r"cvta\.shared\.(?P<T>u64)": "A + SHARED",
    r"cvta\.local\.(?P<T>u64)": "A + LOCAL",
    r"cvta\.to\.shared\.(?P<T>u64)": "A - SHARED",
    r"cvta\.to\.local\.(?P<T>u64)": "A - LOCAL",
}
ATOMICS = {
    "add": "old + x",
    "min": "least(old, x)",
    "max": "most(old, x)",
    "and": "old & x",
    "or": "old | x",
    "xor": "old ^ x",
    "inc": "old >= x ? 0 : old + 1",
    "dec": "old == 0 || old > x ? x : old - 1",
    "exch": "x",
    "cas": "old == x ? y : old",
}
ROUNDING = {"z": "FE_TOWARDZERO", "m": "FE_DOWNWARD", "p": "FE_UPWARD"}
SPECIAL = {
    "%laneid": "t.id % 32",
    "%lanemask_lt": "(1u << t.id % 32) - 1",
    "%dynamic_smem_size": "launch.dynamic_size",
    "WARP_SZ": "32",
    **{f"%tid.{axis}": f"t.tid[{i}]" for i, axis in enumerate("xyz")},
    **{f"%ntid.{axis}": f"launch.block[{i}]" for i, axis in enumerate("xyz")},
    **{f"%ctaid.{axis}": f"ctaid[{i}]" for i, axis in enumerate("xyz")},
    **{f"%nctaid.{axis}": f"launch.grid[{i}]" for i, axis in enumerate("xyz")},
}
