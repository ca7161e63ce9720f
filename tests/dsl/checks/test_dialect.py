"""MegEngine's declarations and parameter structs are read as its own generator reads them."""

import pytest

from opdsl.dsl.model import Type


@pytest.mark.parametrize(
    ("filename", "spec", "in_dialect"),
    [
        ("a.oprdecl", "decl_opr('F', inputs=['x'])", True),
        ("a.py", "decl_opr('F', inputs=['x'])", False),
        ("a.py", "decl_opr('F', inputs=['x'], params='Empty')", True),
        ("a.py", "decl_raw_opr('f', inputs=['x'])", True),
        ("a.py", "decl_raw_opr('f', inputs=['x'], body=['output = identity(x, name=name)'])", True),
        ("a.py", "decl_raw_opr('f', inputs=['name'], body=['output = name'])", False),
        ("a.py", "decl_raw_opr('f', inputs=['x'], body=['name = x', 'output = name'])", False),
    ],
)
def test_what_puts_a_declaration_in_the_dialect(registry_of, filename, spec, in_dialect):
    identity = "decl_opr('Identity', inputs=['x'], params='Empty')"
    registry = registry_of({filename: spec, "b.py": identity})
    assert (registry.ops["f"].dialect is not None) == in_dialect


@pytest.mark.parametrize(
    ("type", "text", "value"),
    [
        ("int32", "'-2147483648'", -(2**31)),
        ("uint32", "'0x10u'", 16),
        ("uint32", "'010'", 8),
        ("uint64", "'18446744073709551615ull'", 2**64 - 1),
        ("int32", "'NONE'", 7),
        ("float32", "'1.f'", 1.0),
        ("float32", "'.0f'", 0.0),
        ("float64", "'1e-4f'", 1e-4),
        ("float32", "2", 2.0),
        ("bool", "'true'", True),
        ("bool", "False", False),
        ("dtype", "'DTypeEnum::Float32'", "float32"),
        ("dtype", "'DTypeEnum::Byte'", "uint8"),
    ],
)
def test_c_text_becomes_a_python_value(registry_of, type, text, value):
    spec = "pdef('S').add_const('int32', 'RANK', 7, 'NONE', 'RANK')"
    (field,) = registry_of(f"{spec}.add_fields({type!r}, 'a', {text})").structs["S"].fields
    assert repr(field.default) == repr(value)


ENUMS = """
    (pdef('Blur').add_enum_alias('Edge', 'Resample', 'EdgeMode', name_field='edge', default=0)
        .add_enum_alias('EdgeMode', 'Resample'))
    pdef('Resample', version=1).add_enum_alias('EdgeMode', 'ResampleV0')
    EDGES = [Doc('CLAMP = 0', 'Repeat.'), 'Wrap=4', 'mirror']
    (pdef('Resample', version=0, is_legacy=True)
        .add_fields('uint32', 'first', 1)
        .add_enum(Doc('EdgeMode', 'At the edge.'), *EDGES, default=1,
                  member_alias=[(each, 'EDGE_{}'.format(each)) for each in EDGES])
        .add_fields('bool', 'last', 'false'))
    pdef('Plan').add_bit_combination_enum(
        'Search', 'GUESS = 1 << 0', 'STABLE = 1 << 2', default=('STABLE', 'GUESS'),
        member_alias=[(('GUESS', 'STABLE'), 'BOTH')])
"""


def test_enums_keep_their_members_aliases_and_place(registry_of):
    registry = registry_of(ENUMS)
    legacy = registry.structs["ResampleV0"]
    (enum,) = legacy.enums

    assert [(each.name, each.default) for each in legacy.fields] == [
        ("first", 1),
        ("edgeMode", "Wrap"),
        ("last", False),
    ]
    assert [(m.name, m.value) for m in enum.members] == [("CLAMP", 0), ("Wrap", 4), ("mirror", 5)]
    assert enum.aliases[:2] == (("EDGE_CLAMP", ("CLAMP",)), ("EDGE_Wrap", ("Wrap",)))
    assert registry.groups == ()


def test_a_borrowed_enum_is_followed_to_its_origin(registry_of):
    blur = registry_of(ENUMS).structs["Blur"]
    assert [(each.name, each.type, each.default) for each in blur.fields] == [
        ("edge", "Edge", "CLAMP"),
        ("edgeMode", "EdgeMode", "Wrap"),
    ]
    assert {enum.borrowed_from for enum in blur.enums} == {("ResampleV0", "EdgeMode")}


def test_members_that_combine(registry_of):
    plan = registry_of(ENUMS).structs["Plan"]
    assert plan.fields[0].default == ("GUESS", "STABLE")
    assert [member.value for member in plan.enums[0].members] == [1, 4]
    assert plan.enums[0].aliases == (("BOTH", ("GUESS", "STABLE")),)


def test_built_in_structs_give_way_to_a_specs_own(registry_of):
    use = "decl_opr('F', inputs=['x'], params='AssertEqual')"
    own = "pdef('AssertEqual').add_fields('int32', 'ulps', 4)"
    assert registry_of(use).ops["f"].dialect.params[0].keywords == ("maxerr", "verbose")
    assert registry_of({"a.py": use, "z.py": own}).ops["f"].dialect.params[0].keywords == ("ulps",)


def test_an_input_takes_the_keyword_from_a_field(load_specs):
    loaded = load_specs("""
        pdef('Norm').add_fields('float32', 'scale', 1, 'eps', 0)
        pdef('Axis').add_fields('int32', 'axis', 0)
        decl_opr('Norm', inputs=['scale'], params=[('param', 'Norm'), (Doc('axis', 'It.'), 'Axis')])
    """)
    params = loaded.registry.ops["norm"].dialect.params
    assert [each.keywords for each in params] == [("eps",), ("axis",)]
    assert [found.code for found in loaded.diagnostics] == ["W301"]


def test_backslashes_are_halved_in_the_dialects_files_and_in_structs_only(registry_of):
    text = r"r'\\text \\\\ \sum'"
    registry = registry_of(
        {
            "a.oprdecl": f"decl_opr('A', inputs=[Doc('x', {text})], desc=Doc(None, {text}))",
            "b.py": f"pdef('S', {text}); decl_opr('B', inputs=[], params='S', desc={text})",
        }
    )
    a, halved = registry.ops["a"], r"\text \\ \sum"
    assert a.desc.value == a.inputs[0].doc.value == registry.structs["S"].doc.value == halved
    assert registry.ops["b"].desc.value == r"\\text \\\\ \sum"


@pytest.mark.parametrize(
    ("typestr", "default", "text", "type"),
    [
        ("int", "0", "0", Type("int")),
        ("int or None", "'None'", "None", Type("union", (Type("int"), Type("none")))),
        ("int", "'None'", "None", Type("union", (Type("int"), Type("none")))),
        ("list of int", "'[]'", "[]", Type("sequence", (Type("int"),))),
        ("float", "'-inf  # lowest'", "-inf", Type("float")),
        ("str", '''"'ring'"''', "'ring'", Type("str")),
        ("int", "'_mgb.SharedScalar(0)'", "_mgb.SharedScalar(0)", None),
        (":class:`.SymbolVar`", "None", None, None),
    ],
)
def test_a_raw_inputs_default_and_type(registry_of, typestr, default, text, type):
    spec = f"decl_raw_opr('f', inputs=[Doc('a', 'Text.', {typestr!r}, {default})])"
    (input,) = registry_of(spec).ops["f"].inputs
    assert (input.default, input.type) == (text, type)


def test_bodies_see_the_dialects_names_and_other_files(registry_of):
    registry = registry_of(
        {
            "a.oprdecl": """
                '''decl_opr('Retired', inputs=['x'])'''
                declare = lambda name: decl_raw_opr(
                    name, inputs=['src', 'dtype', 'param'], local_defs=['wrap = lambda v: [v]'],
                    inputs_cvt=[('src', 'wrap')],
                    body=['if isinstance(src, _mgb.SymbolVar):',
                          '    param = _opr_param_defs.SerializedDType(dtype)',
                          'output = _reduce_like(pick, src, 0, False, name, comp_node, config,'
                          ' comp_graph)'])
                declare('total')
            """,
            "b.oprdecl": """
                decl_opr('Pick', inputs=['head', '*rest'], outputs=[0], version=2,
                         has_out_dtype=True, canonize_input_vars_args='rest + (head, )',
                         body=['cvt_result_kwargs["explode_single"] = False'])
                decl_opr('Pick', pyname='pick_v0', inputs=['x'])
            """,
        }
    )
    assert list(registry.ops) == ["total", "pick", "pick_v0"]
    assert registry.ops["total"].body.operators == ("pick",)
    assert list(registry.structs) == ["SerializedDType"]
    dialect = registry.ops["pick"].dialect
    assert (dialect.outputs, dialect.canonize_args.source) == ((0,), "rest + (head, )")


def test_formulas_and_shapes_read_a_structs_fields(registry_of):
    registry = registry_of("""
        pdef('S').add_fields('uint32', 'times', 2, 'x', 0)
        decl_opr('F', inputs=['v'], params='S', shape='(n) -> (n * times)',
                 grad={'v': 'grad * times'})
    """)
    assert registry.ops["f"].formulas[0].reads == ("times", "grad")
    assert registry.ops["f"].fields == ()
