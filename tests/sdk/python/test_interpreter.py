"""`run_code` and its contexts."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor

import e2b
import pytest
from e2b_code_interpreter import Sandbox
from support import Sdk, eventually

PNG = b"\x89PNG\r\n\x1a\n"
PRINT_COLOUR = {
    "python": "import os; print(os.environ['COLOUR'])",
    "javascript": "console.log(process.env.COLOUR)",
    "bash": "echo $COLOUR",
}


def printed(interpreter: Sandbox, code: str, **options: object) -> str:
    execution = interpreter.run_code(code, **options)
    assert execution.error is None
    return "".join(execution.logs.stdout)


def test_python_keeps_its_names_and_gives_its_last_value(interpreter: Sandbox) -> None:
    first = interpreter.run_code("total = 40")
    second = interpreter.run_code("import asyncio\nawait asyncio.sleep(0)\ntotal + 2")
    assert (first.results, second.text, second.results[0].is_main_result) == ([], "42", True)
    assert (first.execution_count, second.execution_count) == (1, 2)


def test_python_may_be_indented_as_a_whole(interpreter: Sandbox) -> None:
    assert interpreter.run_code("\n    if True:\n        total = 42\n    total\n    ").text == "42"


def test_a_notebooks_shell_lines_run(interpreter: Sandbox) -> None:
    assert printed(interpreter, "!pwd") == "/home/user\n"


def test_another_of_a_notebooks_commands_is_refused_by_name(interpreter: Sandbox) -> None:
    error = interpreter.run_code("%timeit 1 + 1").error
    assert error and error.value.startswith("%timeit is not supported")


def test_javascript_keeps_its_names_and_can_import_and_await(interpreter: Sandbox) -> None:
    interpreter.files.write("number", "40")
    code = "import fs from 'node:fs/promises'\nconst total = Number(await fs.readFile('number'))"
    assert interpreter.run_code(code, language="js").error is None
    assert interpreter.run_code("total + 2", language="javascript").text == "42"
    assert interpreter.run_code("({ total })", language="js").results[0].json == {"total": 40}


def test_bash_keeps_its_variables_and_directory(interpreter: Sandbox) -> None:
    interpreter.run_code("total=40; cd /tmp", language="bash")
    assert printed(interpreter, "echo $((total + 2)) $PWD", language="bash") == "42 /tmp\n"


@pytest.mark.parametrize("language", PRINT_COLOUR)
def test_an_executions_variables_last_only_for_it(sdk: Sdk, language: str) -> None:
    interpreter, code = sdk.Interpreter.create(envs={"COLOUR": "teal"}), PRINT_COLOUR[language]
    assert printed(interpreter, code, language=language, envs={"COLOUR": "it's red"}) == "it's red\n"
    assert printed(interpreter, code, language=language) == "teal\n"


@pytest.mark.parametrize(
    ("language", "code", "name", "value"),
    [
        ("python", "1 / 0", "ZeroDivisionError", "division by zero"),
        ("javascript", "throw new RangeError('too far')", "RangeError", "too far"),
        ("bash", "(exit 3)", "ExitStatus", "3"),
    ],
)
def test_an_error_is_reported_and_the_context_goes_on(
    interpreter: Sandbox, language: str, code: str, name: str, value: str
) -> None:
    error = interpreter.run_code(code, language=language).error
    assert (error.name, error.value) == (name, value)
    assert printed(interpreter, PRINT_COLOUR[language], language=language, envs={"COLOUR": "a"}) == "a\n"


def test_callbacks_get_all_that_the_execution_holds(interpreter: Sandbox) -> None:
    out, err, results, errors = [], [], [], []
    execution = interpreter.run_code(
        "import sys\nprint('out')\nprint('err', file=sys.stderr)\ndisplay(7)\nraise ValueError('why')",
        on_stdout=out.append,
        on_stderr=err.append,
        on_result=results.append,
        on_error=errors.append,
    )
    assert ([each.line for each in out], [each.line for each in err]) == (["out\n"], ["err\n"])
    assert ([each.text for each in results], errors) == (["7"], [execution.error])
    assert "raise ValueError('why')" in execution.error.traceback
    stored = json.loads(execution.to_json())
    assert json.loads(stored["logs"]) == {"stdout": ["out\n"], "stderr": ["err\n"]}
    assert json.loads(stored["error"])["name"] == "ValueError"


def test_a_plot_comes_as_a_png(interpreter: Sandbox) -> None:
    code = "import matplotlib.pyplot as plt\nplt.plot([1, 4, 9])\nplt.show()\n'after'"
    picture, last = interpreter.run_code(code).results
    assert base64.b64decode(picture.png).startswith(PNG)
    assert (picture.is_main_result, last.text) == (False, "after")


def test_an_image_comes_as_a_png_when_it_is_shown_saved_or_last(interpreter: Sandbox) -> None:
    interpreter.run_code("from PIL import Image\nimage = Image.new('RGB', (2, 2))")
    for code in ["image.show()", "image", "image.save('image.png')"]:
        [result] = interpreter.run_code(code).results
        assert base64.b64decode(result.png).startswith(PNG)


def test_a_data_frame_comes_as_data_and_as_a_table(interpreter: Sandbox) -> None:
    [result] = interpreter.run_code("import pandas\npandas.DataFrame({'n': [1, 2], 's': ['a', 'b']})").results
    assert result.data == {"n": [1, 2], "s": ["a", "b"]}
    assert "<td>b</td>" in result.html


def test_an_object_chooses_its_own_formats(interpreter: Sandbox) -> None:
    code = "class Bold:\n    def _repr_markdown_(self): return '**a**'\nBold()"
    [result] = interpreter.run_code(code).results
    assert (sorted(result.formats()), result.markdown) == (["markdown", "text"], "**a**")
    code = "from IPython.display import display\ndisplay({'text/latex': 'x^2'}, raw=True)"
    [result] = interpreter.run_code(code).results
    assert (result.formats(), result.latex) == (["latex"], "x^2")


@pytest.mark.parametrize(
    ("language", "before", "endless", "after"),
    [
        ("python", "kept = 7", "while True: pass", "print(kept)"),
        ("javascript", "var kept = 7", "await new Promise(() => {})", "console.log(kept)"),
        ("bash", "kept=7", "sleep 600", "echo $kept"),
    ],
)
def test_a_timeout_interrupts_the_code_and_keeps_the_context(
    interpreter: Sandbox, language: str, before: str, endless: str, after: str
) -> None:
    interpreter.run_code(before, language=language)
    with pytest.raises(e2b.TimeoutException):
        interpreter.run_code(endless, language=language, timeout=0.5)
    assert printed(interpreter, after, language=language, timeout=60) == "7\n"


def test_code_that_outlasts_one_interrupt_gets_another(interpreter: Sandbox) -> None:
    interpreter.run_code("import time; kept = 7")
    with pytest.raises(e2b.TimeoutException):
        interpreter.run_code("try: time.sleep(600)\nfinally: time.sleep(600)", timeout=4)
    assert printed(interpreter, "print(kept)", timeout=60) == "7\n"


def test_an_interpreter_that_dies_is_reported_and_replaced(interpreter: Sandbox) -> None:
    assert interpreter.run_code("import os; os._exit(1)").error is not None
    assert interpreter.run_code("6 * 7").text == "42"


def test_running_code_learns_that_the_sandbox_was_killed(interpreter: Sandbox) -> None:
    lines = []
    with ThreadPoolExecutor() as pool:
        code = "import time\nprint('started')\ntime.sleep(600)"
        running = pool.submit(lambda: interpreter.run_code(code, on_stdout=lines.append))
        eventually(lambda: lines)
        interpreter.kill()
        with pytest.raises(e2b.TimeoutException, match="sandbox was killed"):
            running.result()


def test_a_new_sandbox_has_contexts_for_python_and_javascript(interpreter: Sandbox) -> None:
    made = interpreter.create_code_context(language="bash")
    *usual, last = interpreter.list_code_contexts()
    assert sorted(each.language for each in usual) == ["javascript", "python"]
    assert (last.id, last.language, last.cwd) == (made.id, "bash", "/home/user")


def test_a_context_has_its_own_names_and_directory(interpreter: Sandbox) -> None:
    context = interpreter.create_code_context(cwd="/home/user/new")
    assert printed(interpreter, "import os; print(os.getcwd())", context=context) == "/home/user/new\n"
    assert interpreter.run_code("os").error.value == "name 'os' is not defined"


def test_a_restart_clears_a_context_and_a_removal_ends_it(interpreter: Sandbox) -> None:
    context = interpreter.create_code_context()
    assert interpreter.run_code("name = 1; name", context=context).text == "1"
    interpreter.restart_code_context(context)
    assert interpreter.run_code("name", context=context).error.name == "NameError"
    interpreter.remove_code_context(context.id)
    assert context.id not in [each.id for each in interpreter.list_code_contexts()]
    with pytest.raises(e2b.NotFoundException, match=f"Context {context.id} not found"):
        interpreter.run_code("1", context=context)
