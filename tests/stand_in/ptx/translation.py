"""Translating one entry of a PTX module to C++."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .instructions import ATOMICS, DATA, HINT, ROUNDING, SCOPE, SPACE, SPECIAL, VALUES

VARIABLE = re.compile(
    r"\.(?P<space>shared|local|global|const)\s+(?:\.align\s+(?P<align>\d+)\s+)?"
    r"\.[bsuf](?P<bits>\d+)\s+(?P<name>[\w$]+)(?:\[(?P<count>\d*)\])?"
    r"\s*(?:=(?P<values>[^;]*))?;"
)
STATEMENT = re.compile(r"[{}]|[\w$]+:(?!:)|[^\s;][^;]*;")
FIRST_REGION = 3  # After null, shared and local; see runtime.h.


class UnsupportedPtxError(Exception):
    """The PTX holds something that has no translation."""


def _split(operands: str) -> list[str]:
    """Split at the commas that are outside braces."""
    return re.findall(r"\{[^}]*\}|[^,]+", re.sub(r"\s", "", operands))


def _parts(operand: str) -> list[str]:
    """Return the members of ``{a,b}`` or ``a|b``, or the operand alone."""
    return re.split(r"[,|]", operand.strip("{}"))


class Translation:
    """The C++ source and the memory layout of one entry of a PTX module."""

    def __init__(self, ptx: str, name: str | None) -> None:
        text = re.sub(r"//.*|^[ \t]*\.(?:loc|file)\s.*", "", ptx, flags=re.MULTILINE)
        entries = re.finditer(r"\.entry\s+([\w$]+)\s*\(([^)]*)\)([^{]*)", text)
        found = [entry for entry in entries if name in (None, entry[1])]
        if len(found) != 1:
            raise ValueError(f"expected one entry (name={name!r}), found {len(found)}")
        entry = found[0]
        self.thread_limits = {
            kind: math.prod(map(int, sizes.split(",")))
            for kind, sizes in re.findall(r"\.(maxntid|reqntid)([\d,\s]+)", entry[3])
        }
        self.scopes: list[dict[str, str]] = [dict(SPECIAL, _="r[0]")]
        self.registers, self.local_size, self.resume_points = 1, 0, 0
        self.variables: list[NDArray[Any]] = []  # Parameters first, then globals.
        self.extents: list[tuple[int, int]] = []  # Of the static shared arrays.
        self.dynamic: dict[str, int] = {}  # Dynamic shared array -> its alignment.
        for parameter in filter(str.strip, entry[2].split(",")):
            shape = re.fullmatch(r".*?\.([bsuf])(\d+)\b.*\s([\w$]+)", parameter.strip())
            if not shape:
                raise UnsupportedPtxError(f"unknown parameter {parameter.strip()}")
            kind = "f" if shape[1] == "f" else "u"
            self.scopes[0][shape[3]] = self._add_variable(np.zeros(1, f"{kind}{int(shape[2]) // 8}"))
        self.parameter_count = len(self.variables)
        statements, depth = [], 0
        for match in STATEMENT.finditer(text, entry.end()):
            statements.append((text.count("\n", 0, match.start()) + 1, match[0]))
            depth += (match[0] == "{") - (match[0] == "}")
            if not depth:
                break
        used = set(re.findall(r"[\w$]+", text[entry.end() : match.end()]))
        for variable in VARIABLE.finditer(text, 0, match.end()):
            if variable["name"] in used:
                self._declare(variable)
        self.dynamic_start = self._place_shared(max(self.dynamic.values(), default=1))
        self.scopes[0] |= dict.fromkeys(self.dynamic, str(self.dynamic_start))
        body = "\n".join(self._body(statements))
        cases = "".join(f"case {i}: goto R{i}; " for i in range(self.resume_points + 1))
        self.source = (
            f'#define REGISTERS {self.registers}\n#include "runtime.h"\n'
            f"static void resume(Thread& t) {{\nu64* r = t.r;\nswitch (t.pc) {{ {cases}}}\n"
            f"R0:\n{body}\nt.state = EXITED;\n}}\n"
        )

    def _add_variable(self, array: NDArray[Any]) -> str:
        self.variables.append(array)
        return f"{FIRST_REGION + len(self.variables) - 1}ull << 40"

    def _place_shared(self, align: int) -> int:
        """Leave a gap, and give no more alignment than was asked for."""
        end = self.extents[-1][1] if self.extents else 0
        return (end + 1024) // (2 * align) * (2 * align) + align

    def _declare(self, v: re.Match[str]) -> None:
        item, count = int(v["bits"]) // 8, int(v["count"] or 1)
        align = int(v["align"] or item)
        if v["space"] == "shared" and v["count"] == "":
            self.dynamic[v["name"]] = align
        elif v["space"] == "shared":
            start = self._place_shared(align)
            self.extents.append((start, start + item * count))
            self.scopes[0][v["name"]] = str(start)
        elif v["space"] == "local":
            start = -(-self.local_size // align) * align
            self.local_size = start + item * count
            self.scopes[0][v["name"]] = str(start)
        else:
            array = np.zeros(count, f"u{item}")
            for i, value in enumerate(re.findall(r"[^\s,{}]+", v["values"] or "")):
                array[i] = self._literal(value) % 256**item
            self.scopes[0][v["name"]] = self._add_variable(array)

    def _body(self, statements: list[tuple[int, str]]) -> list[str]:
        code = []
        for line, statement in statements:
            if statement == "{":
                self.scopes.append({})
            elif statement == "}":
                self.scopes.pop()
            elif statement.endswith(":"):
                code.append(f"L{statement};")
            elif m := re.fullmatch(r"\.reg\s*\.\w+\s+([^;]+);", statement):
                for name in _split(m[1]):
                    stem, _, count = name.rstrip(">").partition("<")
                    for suffix in range(int(count)) if count else [""]:
                        self.scopes[-1][f"{stem}{suffix}"] = f"r[{self.registers}]"
                        self.registers += 1
            elif not statement.startswith(".pragma") and not VARIABLE.match(statement):
                try:
                    code.append(self._guarded(statement, line))
                except UnsupportedPtxError as error:
                    raise UnsupportedPtxError(f"{error} at line {line}: {statement}") from None
        return code

    def _guarded(self, statement: str, line: int) -> str:
        m = re.fullmatch(r"(?:@(\S+)\s+)?([\w.:]+)(.*);", statement, re.DOTALL)
        if not m:
            raise UnsupportedPtxError("unknown syntax")
        guard, op, operands = m[1], m[2], _split(m[3])
        if re.search(r"\b0[dD]" if "64" not in op else r"\b0[fF]", m[3]):
            raise UnsupportedPtxError("float literal of another width")
        code = self._arithmetic(op, operands)
        if code is None:
            code = self._memory(op, operands) or self._control(op, operands)
            code = f"t.line = {line}; {code}"
        return f"if ({self._value(guard)} & 1) {{ {code} }}" if guard else f"{{ {code} }}"

    @staticmethod
    def _literal(token: str) -> int:
        if re.fullmatch(r"0[fFdD][0-9a-fA-F]+", token):
            return int(token[2:], 16)
        if re.fullmatch(r"-?(?:0[xX][0-9a-fA-F]+|[1-9]\d*|0)U?", token):
            return int(token.rstrip("U"), 0) % 2**64
        raise UnsupportedPtxError(f"unknown operand {token}")

    def _name(self, token: str) -> str:
        for scope in reversed(self.scopes):
            if token in scope:
                return scope[token]
        return f"{self._literal(token)}ull"

    def _value(self, token: str) -> str:
        if token.startswith("!"):
            return f"~{self._value(token[1:])}"
        return "u64(" + " + ".join(f"({self._name(x)})" for x in token.split("+")) + ")"

    def _address(self, token: str, space: str | None) -> str:
        at = self._value(token.strip("[]"))
        return {"shared": f"SHARED + u32({at})", "local": f"LOCAL + {at}"}.get(space or "", at)

    def _arithmetic(self, op: str, args: list[str]) -> str | None:
        if (m := re.fullmatch(r"mov\.b(32|64)", op)) and "{" in "".join(args):
            to, source = map(_parts, args)
            step = int(m[1]) // max(len(to), len(source))
            kind = f"u{int(m[1]) // len(source)}"
            packed = [f"u64({kind}({self._value(x)})) << {i * step}" for i, x in enumerate(source)]
            unpack = [f"{self._name(x)} = v >> {i * step};" for i, x in enumerate(to)]
            return f"u64 v = {' | '.join(packed)}; {' '.join(unpack)}"
        conversion = r"cvt(?:\.r[nzmp](i)?)?(?:\.ftz)?(\.sat)?\.([suf](?:8|16|32|64))"
        if m := re.fullmatch(conversion + DATA, op):
            value = f"convert<{m[3]}>(a, {int(bool(m[1]))}, {int(bool(m[2]))})"
        else:
            matches = ((re.fullmatch(pattern, op), text) for pattern, text in VALUES.items())
            m, value = next((pair for pair in matches if pair[0]), (None, ""))
        if not m:
            return None
        if len(args) != 1 + len(set(re.findall(r"\b[a-d]\b", value.lower()))):
            raise UnsupportedPtxError("unknown operand count")
        flush = "ftz" if ".ftz" in op else ""

        def source_operand(letter: re.Match[str]) -> str:
            raw = self._value(args[1 + "abcd".index(letter[0].lower())])
            return raw if letter[0].isupper() else f"{flush}(as<T>({raw}))"

        value = re.sub(r"\b[a-dA-D]\b", source_operand, value)
        code = f"using T = {m['T']}; {self._name(args[0])} = bits({flush}({value}));"
        if mode := re.search(r"\.r([zmp])i?\.", op):
            return f"fesetround({ROUNDING[mode[1]]}); {code} fesetround(FE_TONEAREST);"
        return code

    def _memory(self, op: str, args: list[str]) -> str | None:
        if m := re.fullmatch(rf"(ld|st){SCOPE}{SPACE}{HINT}(?:\.v[24])?{DATA}", op):
            data, place = args if m[1] == "ld" else args[::-1]
            items, at = _parts(data), self._address(place, m["space"])
            if m[1] == "st":
                stored = ", ".join(f"as<{m['T']}>({self._value(x)})" for x in items)
                return f"{m['T']} v[] = {{{stored}}}; store(t, {at}, v, sizeof v);"
            moves = " ".join(f"{self._name(x)} = bits(v[{i}]);" for i, x in enumerate(items))
            return f"{m['T']} v[{len(items)}]; load(t, {at}, v, sizeof v); {moves}"
        atomic = rf"(atom|red){SCOPE}{SPACE}{SCOPE}\.(?P<op>{'|'.join(ATOMICS)}){SCOPE}{DATA}"
        if m := re.fullmatch(atomic, op):
            to, place, *values = args if m[1] == "atom" else ["_", *args]
            update = ATOMICS[m["op"]]
            if m["T"] == "f32" and m["space"] == "global":
                update = "ftz(ftz(old) + ftz(x))"
            return (
                f"using T = {m['T']}; T* p = (T*)locate(t, {self._address(place, m['space'])}, "
                f"sizeof(T), sizeof(T), ATOMIC); T old = *p, x = as<T>({self._value(values[0])}), "
                f"y = as<T>({self._value(values[-1])}); *p = {update}; "
                f"{self._name(to)} = bits(old);"
            )
        if re.fullmatch(rf"cp\.async\.c[ag]\.shared(?:::cta)?\.global{HINT}", op):
            if args[-1].lstrip("!").startswith(("%p", "p")):
                raise UnsupportedPtxError("cp.async with a predicate operand")
            places = f"{self._address(args[0], 'shared')}, {self._address(args[1], 'global')}"
            return f"copy_async(t, {places}, {self._value(args[2])}, {self._value(args[-1])});"
        if op == "cp.async.wait_group":
            return f"wait_group(t, {self._value(args[0])});"
        return {
            "cp.async.commit_group": "t.groups++;",
            "cp.async.wait_all": "t.groups++; wait_group(t, 0);",
        }.get(op)

    def _suspend(self, how: str, sources: Sequence[str], results: Sequence[str]) -> str:
        """Hand operands to the scheduler, and take the results when resumed."""
        self.resume_points += 1
        give = "".join(f"t.in[{i}] = {x}; " for i, x in enumerate(sources))
        take = "".join(f"{self._name(x)} = t.out[{i}]; " for i, x in enumerate(results))
        return f"{give}{how} t.pc = {self.resume_points}; return; R{self.resume_points}:; {take}"

    def _collective(self, function: str, mask: str, sources: list[str], result: str) -> str:
        how = f"t.state = AT_COLLECTIVE; t.collective = {function}; t.mask = {self._value(mask)};"
        return self._suspend(how, [self._value(x) for x in sources], _parts(result))

    def _control(self, op: str, args: list[str]) -> str:
        if op in ("bra", "bra.uni"):
            check = 'if (++t.branches > launch.max_branches) throw Fault{t, "endless loop", 0};'
            return f"{check} goto L{args[0]};"
        if op in ("ret", "exit"):
            return "t.state = EXITED; return;"
        if op == "trap":
            return 'throw Fault{t, "trap", 0};'
        if re.fullmatch(r"membar\.(?:cta|gl|sys)|fence(?:\.sc|\.acq_rel)?\.(?:cta|gpu|sys)", op):
            return ""
        barrier = r"bar(?:rier)?(?:\.cta)?\.(?:sync|red\.(popc|and|or))(?:\.aligned)?"
        if m := re.fullmatch(barrier + r"(?:\.u32|\.pred)?", op):
            results = ["_"] * ["popc", "and", "or"].index(m[1]) + args[:1] if m[1] else []
            number, count, *_ = [*(args[1:-1] if m[1] else args), "0"]
            how = f"t.barrier = {self._value(number)}; t.expected = {self._value(count)};"
            return self._suspend(f"t.state = AT_BARRIER; {how}", [self._value(args[-1])], results)
        if op == "bar.warp.sync":
            return self._collective("syncwarp", args[0], [], "_")
        if m := re.fullmatch(r"(shfl|vote)\.sync\.(\w+)\.(?:b32|pred)", op):
            return self._collective(f"{m[1]}<{m[2].upper()}>", args[-1], args[1:-1], args[0])
        if m := re.fullmatch(r"ldmatrix\.sync\.aligned\.m8n8\.x([124])(\.trans)?\.shared\.b16", op):
            function = f"ldmatrix<{m[1]}, {int(bool(m[2]))}>"
            return self._collective(function, "-1", [args[1].strip("[]")], args[0])
        tensor = {
            "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32": "mma<f16, false>",
            "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32": "mma<s8, false>",
            "mma.sync.aligned.m16n8k32.row.col.satfinite.s32.s8.s8.s32": "mma<s8, true>",
        }
        if op in tensor:
            sources = [x for operand in args[1:] for x in _parts(operand)]
            return self._collective(tensor[op], "-1", sources, args[0])
        raise UnsupportedPtxError("unknown instruction")
