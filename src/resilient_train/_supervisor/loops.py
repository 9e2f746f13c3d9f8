"""The loops around the instruction that a frame is at, from its bytecode."""

import dis
import functools
import itertools
import numbers
from types import CodeType, FrameType
from typing import Any, List, NamedTuple, Optional, Sequence, Tuple

#: A name, and the attributes or keys that are then looked up. Each key is in a tuple.
Operand = Tuple[Any, ...]

_NAMES = ("LOAD_NAME", "LOAD_FAST", "LOAD_GLOBAL", "LOAD_DEREF")
_PURE_OPS = ("LOAD_CONST", "BINARY_", "UNARY_", "CALL", "PRECALL", "PUSH_NULL", "KW_NAMES", "BUILD_", "LIST_EXTEND")
_PURE_FUNCTIONS = ("range", "arange", "trange", "tqdm", "enumerate", "zip", "len", "int", "ceil", "min", "max")


class Loop(NamedTuple):
    code: CodeType
    start: int
    #: Those of a ``for`` loop.
    variables: Tuple[str, ...] = ()
    #: Whether it is a ``for`` loop that nothing leaves early, so that its body cannot decide how often it goes round.
    is_counted: bool = False
    #: What its iterable is computed from, if that is plain to see.
    operands: Optional[Tuple[Operand, ...]] = None

    def counters(self, frame: FrameType) -> List[int]:
        values = (frame.f_locals.get(name, frame.f_globals.get(name)) for name in self.variables)
        return [int(value) for value in values if isinstance(value, numbers.Integral)]

    def bounds(self, frame: FrameType) -> Optional[List[float]]:
        """The numbers that alone decide its length, or None."""
        if self.operands is None:
            return None
        found = []
        for value in (_value(frame, operand) for operand in self.operands):
            if isinstance(value, numbers.Real):
                found.append(float(value))
            elif isinstance(value, (list, tuple, range)):
                found.append(len(value))
            elif not (callable(value) and getattr(value, "__name__", None) in _PURE_FUNCTIONS):
                return None
        return found


def _value(frame: FrameType, operand: Operand) -> Any:
    name, *steps = operand
    try:
        value = next(names for names in (frame.f_locals, frame.f_globals, frame.f_builtins) if name in names)[name]
        for step in steps:
            value = value[step[0]] if isinstance(step, tuple) else getattr(value, step)
        return value
    except Exception:  # The loop's body may have changed anything.
        return None


@functools.lru_cache(maxsize=256)
def loops_around(code: CodeType, offset: int) -> Tuple[Loop, ...]:
    """The outermost comes first."""
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    starts = {each.argval for each in instructions if "JUMP" in each.opname and each.argval <= offset < each.offset}
    loops = []
    for index, each in enumerate(instructions):
        if each.opname == "FOR_ITER" and each.offset < offset < each.argval:
            body = [later for later in instructions[index + 1 :] if later.offset < each.argval]
            binding = itertools.takewhile(lambda first: first.opname.startswith(("STORE_", "UNPACK_")), body)
            variables = tuple(first.argval for first in binding if isinstance(first.argval, str))
            is_counted = not any(_leaves(inner, each) for inner in body)
            operands = _operands(instructions[:index]) if is_counted else None
            loops.append(Loop(code, each.offset, variables, is_counted, operands))
        elif any((instructions[index - 1].offset if index else -1) < start <= each.offset for start in starts):
            loops.append(Loop(code, each.offset))
    return tuple(loops)


def _leaves(instruction: dis.Instruction, loop: dis.Instruction) -> bool:
    if "JUMP" in instruction.opname:
        return instruction.argval >= loop.argval or instruction.argval < loop.offset - 4  # Room for EXTENDED_ARG.
    return instruction.opname.startswith(("BREAK_LOOP", "RETURN_")) or instruction.argval in ("exit", "_exit")


def _operands(before_loop: Sequence[dis.Instruction]) -> Optional[Tuple[Operand, ...]]:
    """Of the expression that these instructions end with, before the one that makes its iterator."""
    start, depth = len(before_loop) - 1, 0
    while depth < 1:
        if start <= 0 or before_loop[start].is_jump_target:
            return None
        start -= 1
        depth += dis.stack_effect(before_loop[start].opcode, before_loop[start].arg)
    expression, at = before_loop[start:], 0
    operands: List[Operand] = []
    follows_operand = False
    while at < len(expression) - 1:
        this, following = expression[at : at + 2]
        if this.opname in _NAMES:
            operands.append((this.argval,))
            follows_operand = True
        elif follows_operand and this.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            operands[-1] += (this.argval,)
        elif follows_operand and (this.opname, following.opname) == ("LOAD_CONST", "BINARY_SUBSCR"):
            operands[-1] += ((this.argval,),)
            at += 1
        elif this.opname.startswith(_PURE_OPS) and this.opname != "BINARY_SUBSCR":
            follows_operand = False
        else:
            return None
        at += 1
    return tuple(operands)
