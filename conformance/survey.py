"""Finds the calls to test an operator with: its samples, or one for each setting of each knob."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from ..dsl import model
from ..runtime.core.dtypes import is_accepted, kind
from ..runtime.errors import DTypeError, NegativeSizeError, NoKernelError
from . import keywords, watch
from .case import Case, Tier
from .derivatives import seeded_like
from .knobs import SHAPES, Knob, Setting, dtype_groups, knobs
from .recipes import Recipe, cook
from .subject import Subject
from .verdicts import Skip, explain

Samples: TypeAlias = Callable[[np.random.Generator], Iterable[Any]]
Errors: TypeAlias = tuple[type[Exception], ...]

# How code turns down an argument, as opposed to how it breaks.
_REFUSALS = (
    ValueError,
    LookupError,
    TypeError,
    ArithmeticError,
    AssertionError,
    NotImplementedError,
)
_CENTRAL_SAMPLES = 4
_COMBINATIONS = 16
_ADVICE = "give it `samples`, or declare more: `shape`, `dtypes`, `domain`, a raw input's type"


@dataclass
class Survey:
    """`valid` are the calls that should work, and `working` those of them that do.

    `problems` fail the operator. `gaps` are what could not be tried.
    """

    valid: list[Case] = field(default_factory=list)
    working: list[Case] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)


class _Refused(Exception):
    """The case is not valid: by the declared rules, or else by the kernel's word."""

    def __init__(self, error: Exception, *, by_rules: bool) -> None:
        super().__init__(explain(error))
        self.by_rules = by_rules


def survey(subject: Subject, samples: Samples | None) -> Survey:
    """Raises Skip where the operator cannot run at all."""
    op = subject.op
    if not (op.raw or op.bound or {"default", "numpy"} & {k.backend for k in op.kernels}):
        raise Skip("it has no NumPy kernel" if op.kernels else "it has no kernel")
    surveyor = _Surveyor(subject)
    if samples is None:
        surveyor.explore()
    else:
        surveyor.follow(samples)
    surveyor.add_axes()
    # An author's own complex samples say best what such data must be like.
    if samples is None or not any(case.is_complex for case in surveyor.found.valid):
        surveyor.add_complex()
    for cases in (surveyor.found.valid, surveyor.found.working):
        cases.sort(key=lambda case: case.tier)
    if op.side_effect:  # one case alone may well give the same twice by chance
        subject.repeatable = all(_repeats(subject, case) for case in surveyor.found.working * 8)
    subject.gives_numbers = surveyor.numbers > 0 or not surveyor.nans
    return surveyor.found


def _repeats(subject: Subject, case: Case) -> bool:
    watch.begin(case, surveying=True)
    first, second = ([y.tobytes() for y in subject.call(case)] for _ in range(2))
    return first == second


class _Surveyor:
    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.knobs = knobs(subject)
        self.rng = np.random.default_rng(0)
        self.found = Survey()
        self.numbers = self.nans = 0  # among the results

    def follow(self, samples: Samples) -> None:
        try:
            cases = [Case(_as_inputs(inputs), dict(fields)) for inputs, fields in samples(self.rng)]
        except Skip:
            raise
        except Exception as error:
            problem = f"samples must yield (inputs, fields) pairs, but failed with {explain(error)}"
            self.found.problems.append(problem)
            return
        if not cases:
            raise Skip("its samples yield no call")
        seen: set[tuple[str, object]] = set()
        for index, case in enumerate(cases):
            choices = {(k, v) for k, v in case.fields.items() if isinstance(v, str | bool | None)}
            central = index < _CENTRAL_SAMPLES or not choices <= seen
            seen |= choices
            tier = (Tier.CHOICE if central else Tier.EDGE) if index else Tier.BASE
            self.admit(replace(case, tier=tier), (), vouched=True)
        cases = list(self.found.working)
        for knob, setting in self.settings():
            if cases and (setting.promised or knob.kind == "dtype"):
                self.adapt(cases, knob, setting)

    def adapt(self, samples: list[Case], knob: Knob, setting: Setting) -> None:
        """Unless a sample has this choice or dtype, change one so that it does."""
        variants = [_with_setting(self.subject, case, knob, setting) for case in samples]
        if any(variant is case for variant, case in zip(variants, samples, strict=True)):
            return
        refused = False
        for variant in filter(None, variants):
            try:
                changed = replace(variant, tier=setting.tier, incidental=setting.incidental)
                excused = knob.kind == "field" or not setting.promised
                return self.admit(changed, _REFUSALS if excused else ())
            except _Refused as refusal:
                refused |= not refusal.by_rules
        if setting.promised and (knob.kind == "field" or any(variants)):
            self.found.gaps.append(f"no sample fits {setting.label}")
        elif refused and knob.kind == "dtype" and _is_expected(knob, setting):
            self.found.gaps.append(f"it refuses {setting.label}")

    def add_axes(self) -> None:
        """Repeat the typical call with its axis elsewhere: first, and where the default has it."""
        op = self.subject.op
        for axis in dict.fromkeys([op.axis, 0, -1]) if op.axis is not None else ():
            for case in sorted(self.found.working, key=lambda case: case.tier):
                with contextlib.suppress(np.exceptions.AxisError):  # it has too few dimensions
                    if (moved := keywords.along(op, case, axis)) is not case:
                        self.admit(moved.at(Tier.CHOICE), (), vouched=True)
                    break

    def add_complex(self) -> None:
        """Repeat the central calls with complex data, where that may have a gradient.

        A formula can hold for complex values with one choice of a field and not with another.
        """
        op, cases = self.subject.op, list(self.found.working)
        if not (
            op.complex_grad
            or op.raw
            or op.bound
            or (op.formulas is None and any(k.portable for k in op.kernels))
        ):
            return
        covered = any(case.is_complex for case in cases)
        for case in cases:
            if case.tier > Tier.CHOICE or case.ties or (covered and case.tier is Tier.BASE):
                continue
            if twin := _with_imaginary_parts(self.subject, case):
                tier = Tier.EDGE if case.tier is Tier.BASE else Tier.REST
                with contextlib.suppress(_Refused):
                    self.admit(replace(twin, tier=tier, incidental=not op.complex_grad), _REFUSALS)

    def explore(self) -> None:
        if blank := [knob.name for knob, settings in self.knobs.items() if not settings]:
            problem = f"no valid input: no value can be made for {', '.join(blank)}"
            self.found.problems.append(f"{problem}; give it `samples`")
            return
        start = {knob: settings[0] for knob, settings in self.knobs.items()}
        try:
            base = self.search(start, {}, Tier.BASE, draws=300)
        except _Refused as refusal:
            problem = f"no valid input could be made ({refusal}); {_ADVICE}"
            self.found.problems.append(problem)
            return
        for knob, setting in self.settings():
            if setting is not base[knob]:
                self.cover(base, knob, setting)
        for combination in self.combinations():
            try:
                self.try_recipe({**base, **combination}, Tier.REST)
            except _Refused:
                continue

    def settings(self) -> list[tuple[Knob, Setting]]:
        return [(knob, setting) for knob, settings in self.knobs.items() for setting in settings]

    def cover(self, base: Recipe, knob: Knob, setting: Setting) -> None:
        try:
            self.search(base, {knob: setting}, setting.tier, draws=30 * setting.promised)
        except _Refused as refusal:
            if setting.promised and not refusal.by_rules:
                self.found.problems.append(f"no call works with {setting.label} ({refusal})")
            elif setting.promised:
                self.found.gaps.append(f"no valid input was found with {setting.label}")
            elif _is_expected(knob, setting) and not refusal.by_rules:
                self.found.gaps.append(f"it refuses {setting.label}")

    def combinations(self) -> Iterator[Recipe]:
        """Choices together, then fields and shapes at random: some faults need two settings."""
        choices = {
            knob: promised
            for knob, settings in self.knobs.items()
            if knob.kind != "dtype" and len(promised := [s for s in settings if s.promised]) > 1
        }
        if len(choices) > 1:
            for settings in itertools.islice(itertools.product(*choices.values()), _COMBINATIONS):
                yield dict(zip(choices, settings, strict=True))
        fields = [knob for knob in self.knobs if knob.kind in ("field", "given")]
        varied = {k: self.knobs[k] for k in (*fields, SHAPES) if k in self.knobs}
        for _ in range(min(4 * len(fields), _COMBINATIONS)):
            yield self.draw(varied)

    def draw(self, knobs: Mapping[Knob, list[Setting]]) -> Recipe:
        return {knob: each[self.rng.integers(len(each))] for knob, each in knobs.items()}

    def search(self, base: Recipe, fixed: Recipe, tier: Tier, *, draws: int) -> Recipe:
        """Admit the valid call with the `fixed` settings that is nearest to `base`."""
        free = {
            knob: [setting for setting in settings if not setting.edge]
            for knob, settings in self.knobs.items()
            if knob not in fixed
        }
        changes = itertools.chain(
            [{}],
            ({k: s} for k, each in free.items() for s in each if s is not base[k]),
            (self.draw(free) for _ in range(draws)),
        )
        refusals = []
        for change in changes:
            recipe = {**base, **change, **fixed}
            try:
                self.try_recipe(recipe, tier)
            except _Refused as refusal:
                refusals.append(refusal)
            else:
                return recipe
        raise min(refusals, key=lambda refusal: refusal.by_rules)

    def try_recipe(self, recipe: Recipe, tier: Tier) -> None:
        op, case = self.subject.op, cook(self.subject, recipe, self.rng, tier)
        # Integers are often indices or exponents, which only a domain can vouch for.
        unbounded_integers = any(
            array.dtype.kind in "iu" and self.subject.input_at(owner).domain is None
            for array, owner in zip(case.arrays, case.owners, strict=True)
        )
        excuses: Errors = ()
        if op.shape is None or case.incidental or any(s.guessed for s in recipe.values()):
            excuses = _REFUSALS
        elif unbounded_integers:
            excuses = (ValueError, IndexError)
        elif any(accepts is None for _, accepts in dtype_groups(op)):
            excuses = (TypeError,)
        self.admit(case, excuses)

    def admit(self, case: Case, excuses: Errors, *, vouched: bool = False) -> None:
        """Keep the case, unless the rules refuse it or the kernel does with one of `excuses`.

        A result that contradicts the rules is never a refusal. Nothing refuses a case that the
        author `vouched` for. A crash is left for the checks to report.
        """
        subject, by_rules = self.subject, True
        case = keywords.seeded(subject.op, case)
        watch.begin(case, surveying=True)
        try:
            if subject.primitive:
                operands, fields, _ = subject.prepare(case.copy())
                by_rules = False
                subject.run_unguarded(operands, fields)
                # With no `dtypes`, the rule for the results' dtype is no promise of the author's.
                unruled = any(accepts is None for _, accepts in dtype_groups(subject.op))
                excuses = (DTypeError,) if case.incidental and unruled else ()
            by_rules = False
            results = subject.call(case)
        except Exception as error:
            if isinstance(error, NoKernelError) and not subject.primitive:
                raise Skip(f"it calls an operator that has no kernel ({error})") from None
            ruled_out = by_rules and not vouched and isinstance(error.__cause__ or error, _REFUSALS)
            if ruled_out and self.is_wrongly_negative(case, error):
                if isinstance(subject.op.shape, model.SpecCallable):
                    ruled_out, excuses = False, ()
                else:  # arithmetic in a signature has no other way to refuse a size
                    self.found.gaps.append("its signature gives a negative size for empty inputs")
            if ruled_out or isinstance(error, excuses):
                raise _Refused(error, by_rules=by_rules) from None
        else:
            self.found.working.append(case)
            for y in (y for y in results if isinstance(y, np.ndarray)):
                nans = int(np.isnan(y).sum()) if kind(y.dtype) in "fc" else 0
                self.nans += nans
                self.numbers += y.size - nans
        self.found.valid.append(case)

    def is_wrongly_negative(self, case: Case, error: Exception) -> bool:
        """Whether the shape rule gave a negative size for an empty input that the kernel takes."""
        subject = self.subject
        negative = isinstance(error, NegativeSizeError)
        if not negative or all(array.size for array in case.arrays) or subject.native:
            return False
        try:
            subject.run_unguarded(*subject.arguments(case.copy()))
        except Exception:
            return False
        return True


def _is_expected(knob: Knob, setting: Setting) -> bool:
    """Whether users would take it for granted, although the declaration does not promise it."""
    if knob.kind == "dtype":
        return not setting.incidental or setting.value == "float16"
    return setting.edge and setting.tier is Tier.EDGE


def _as_inputs(inputs: Any) -> tuple[Any, ...]:
    if not isinstance(inputs, tuple | list):
        raise TypeError(f"the inputs must be a tuple or a list, got {type(inputs).__name__}")
    return tuple(np.asarray(x) if isinstance(x, np.generic) else x for x in inputs)


def _with_imaginary_parts(subject: Subject, case: Case) -> Case | None:
    """The parts are small beside the real ones, so that a matrix stays well conditioned."""
    accepted = {name: each or ["any"] for names, each in dtype_groups(subject.op) for name in names}
    arrays = case.arrays
    for i, noise in enumerate(seeded_like(arrays, 4)):
        dtype = np.promote_types(noise.dtype, "complex64") if noise.dtype.kind == "f" else None
        if dtype is not None and is_accepted(dtype, accepted.get(subject.name_of(case, i), [])):
            size = np.abs(np.where(np.isfinite(arrays[i]), arrays[i], 0))
            arrays[i] = np.asarray(arrays[i] + 0.25j * noise * size, dtype)
    twin = case.with_arrays(arrays)
    return twin if twin.is_complex and not case.is_complex else None


def _with_setting(subject: Subject, case: Case, knob: Knob, setting: Setting) -> Case | None:
    """A sample with a choice or a dtype: the sample itself if it has it, None if it cannot."""
    if knob.kind == "field" and all(knob.name != each.name for each in subject.op.inputs):
        value = case.fields.get(knob.name, subject.signature.parameters[knob.name].default)
        changed = replace(case, fields={**case.fields, knob.name: setting.value})
        return case if repr(value) == repr(setting.value) else changed
    if knob.kind != "dtype":
        return case
    names = next(names for names, _ in dtype_groups(subject.op) if names[0] == knob.name)
    arrays, dtype = case.arrays, setting.value
    group = [i for i, owner in enumerate(case.owners) if subject.input_at(owner).name in names]
    if all(arrays[i].dtype == dtype for i in group):
        return case if group else None
    # Another kind of number may mean something else, so only the precision changes.
    alike = [i for i in group if kind(arrays[i].dtype) == kind(dtype)]
    if all(arrays[i].dtype == dtype for i in alike):
        return None
    cast = [array.astype(dtype) if i in alike else array for i, array in enumerate(arrays)]
    kept = all(
        np.allclose(cast[i].astype(arrays[i].dtype), arrays[i], rtol=1e-2, equal_nan=True)
        for i in alike
    )
    return case.with_arrays(cast) if kept else None
