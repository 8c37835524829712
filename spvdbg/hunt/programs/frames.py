"""The loops and threads around a kernel's statements. To add a frame, add a row to FRAMES.

A line that mentions `$out` or `$held` is written once for each statement.
"""

from typing import NamedTuple


class Frame(NamedTuple):
    name: str
    text: str
    row: str = "i"
    column: str = "j"
    """Where the element that `$value` computes lies."""
    widths: tuple[int, ...] = (4, 8, 16, 32, 64)
    """What `$width` may be. `$parts` of that width cover the columns."""
    has_no_tail: bool = False
    """The columns have to be a multiple of the width."""
    may_be_dynamic: bool = True
    has_one_statement: bool = False
    reduces: bool = False
    """Each statement gives an element for each row."""
    total: str = "$out[row]"
    """Where a reduction keeps its result so far."""


PLAIN = Frame(
    "plain loops",
    """
    for i in T.thread_binding($rows, thread="threadIdx.x"):
        for j in range($columns):
            $out[i, j] = $value
    """,
)
PLAIN_REDUCTION = Frame(
    "reduction",
    """
    for row in T.thread_binding($rows, thread="threadIdx.x"):
        $out[row] = $identity
        for column in range($columns):
            $out[row] = $combined
    """,
    "row",
    "column",
    reduces=True,
)
_SPLIT = "(part * $width + lane)"
FRAMES = (
    PLAIN,
    Frame(
        "guarded tail",
        """
        for i in T.thread_binding($rows, thread="blockIdx.y"):
            for part in T.thread_binding($parts, thread="blockIdx.x"):
                for lane in T.thread_binding($width, thread="threadIdx.x"):
                    if part * $width + lane < $columns:
                        $out[i, part * $width + lane] = $value
        """,
        column=_SPLIT,
    ),
    Frame(
        "fused loops",
        """
        for part in T.thread_binding($parts * $rows, thread="blockIdx.x"):
            for lane in T.thread_binding($width, thread="threadIdx.x"):
                if part * $width + lane < $rows * $columns:
                    $out[(part * $width + lane) // $columns, (part * $width + lane) % $columns] = $value
        """,
        f"({_SPLIT} // $columns)",
        f"({_SPLIT} % $columns)",
    ),
    Frame(
        "threads in two dimensions",
        """
        for i in T.thread_binding($rows, thread="threadIdx.y"):
            for lane in T.thread_binding($width, thread="threadIdx.x"):
                for part in range($parts):
                    if T.likely(part * $width + lane < $columns):
                        $out[i, part * $width + lane] = $value
        """,
        column=_SPLIT,
        widths=(2, 3, 8, 16),
    ),
    Frame(
        "loop from below zero",
        """
        for i in T.thread_binding($rows, thread="threadIdx.x"):
            for j in range(-$width, $columns - $width):
                $out[i, j + $width] = $value
        """,
        column="(j + $width)",
        widths=(1, 3, 8),
    ),
    Frame(
        "backward loop",
        """
        for i in T.thread_binding($rows, thread="blockIdx.x"):
            for lane in T.thread_binding(1, thread="threadIdx.x"):
                for j in range($columns):
                    $out[i, $columns - 1 - j] = $value
        """,
        column="($columns - 1 - j)",
    ),
    Frame(
        "loop with a step",
        """
        for i in T.thread_binding($rows, thread="blockIdx.x"):
            for lane in T.thread_binding($width, thread="threadIdx.x"):
                for j in T.serial(lane, $columns, step=$width):
                    $out[i, j] = $value
        """,
        widths=(2, 3, 8),
    ),
    Frame(
        "loop that may be empty",  # A turn too many of the middle loop spoils a value for good.
        """
        for i in T.thread_binding($rows, thread="threadIdx.x"):
            for j in range($columns):
                $out[i, j] = $value
            for j in range(T.min(i, $columns)):
                $out[i, j] = $out[i, $columns - 1]
            for j in range($columns):
                if j < i:
                    $out[i, j] = $value
        """,
    ),
    Frame(
        "while loop",
        """
        for i in T.thread_binding($rows, thread="threadIdx.x"):
            count = T.alloc_buffer((1,), "$index_type", scope="local")
            count[0] = 0
            while count[0] < $columns:
                $out[i, count[0]] = $value
                count[0] = count[0] + 1
        """,
        column="count[0]",
    ),
    Frame(
        "branch",
        """
        for i in T.thread_binding($rows, thread="threadIdx.x"):
            for j in range($columns):
                if j < $width or i == 1:
                    $out[i, j] = $value
                else:
                    $out[i, j] = $value
        """,
        widths=(1, 3, 4, 9),
    ),
    Frame(
        "stored and read back",
        """
        for i in T.thread_binding($rows, thread="threadIdx.x"):
            for j in range($columns):
                $held = T.alloc_buffer((1,), "$dtype", scope="local")
                $out[i, j] = T.$dtype(1)
                for turn in range($width):
                    if turn == j % $width:
                        $out[i, j] = $value
                $held[0] = $out[i, j]
                $out[i, j] = T.$dtype(2)
                $out[i, j] = $held[0]
        """,
        widths=(1, 2, 3),
    ),
    Frame(
        "rotated in place",
        """
        for i in T.thread_binding($rows, thread="threadIdx.x"):
            $held = T.alloc_buffer((1,), "$dtype", scope="local")
            for j in range($columns):
                $out[i, (j + $columns - 1) % $columns] = $value
            $held[0] = $out[i, $columns - 1]
            for j in range(1, $columns):
                $out[i, $columns - j] = $out[i, $columns - j - 1]
            $out[i, 0] = $held[0]
        """,
    ),
    Frame(
        "let",
        """
        for i in T.thread_binding($rows, thread="threadIdx.x"):
            for j in range($columns):
                $held: T.let = $value
                $out[i, j] = $held
        """,
    ),
    Frame(
        "unrolled",
        """
        for i in T.thread_binding($rows, thread="blockIdx.x"):
            for part in T.thread_binding($parts, thread="threadIdx.x"):
                for lane in T.unroll($width):
                    if part * $width + lane < $columns:
                        $out[i, part * $width + lane] = $value
        """,
        column=_SPLIT,
        widths=(2, 3),
        may_be_dynamic=False,
    ),
    Frame(
        "vectorised",
        """
        for i in T.thread_binding($rows, thread="blockIdx.x"):
            for part in T.thread_binding($parts, thread="threadIdx.x"):
                for lane in T.vectorized($width):
                    $out[i, part * $width + lane] = $value
        """,
        column=_SPLIT,
        widths=(2, 4),
        has_no_tail=True,
        may_be_dynamic=False,
    ),
    Frame(
        "vectorised with a stride",
        """
        for i in T.thread_binding($rows, thread="blockIdx.x"):
            for part in T.thread_binding($parts, thread="threadIdx.x"):
                for lane in T.vectorized($width):
                    $out[i, lane * $parts + part] = $value
        """,
        column="(lane * $parts + part)",
        widths=(2, 3, 4),
        has_no_tail=True,
        may_be_dynamic=False,
    ),
    Frame(
        "vectorised with a tail",
        """
        for i in T.thread_binding($rows, thread="threadIdx.x"):
            for part in range($parts):
                for lane in T.vectorized($width):
                    if part * $width + lane < $columns:
                        $out[i, part * $width + lane] = $value
        """,
        column=_SPLIT,
        widths=(2, 4),
    ),
    Frame(
        "virtual threads",
        """
        for i in T.thread_binding($rows, thread="blockIdx.x"):
            for lane in T.thread_binding($width, thread="vthread.x"):
                for part in T.thread_binding($parts, thread="threadIdx.x"):
                    $held = T.alloc_buffer((1,), "$dtype", scope="local")
                    $held[0] = $value
                    $out[i, part * $width + lane] = $held[0]
        """,
        column=_SPLIT,
        widths=(2,),
        has_no_tail=True,
        may_be_dynamic=False,
    ),
    Frame(
        "local memory",
        """
        for i in T.thread_binding($rows, thread="threadIdx.x"):
            for part in range($parts):
                $held = T.alloc_buffer(($width,), "$dtype", scope="local")
                for lane in range($width):
                    if part * $width + lane < $columns:
                        $held[lane] = $value
                for lane in range($width):
                    if part * $width + lane < $columns:
                        $out[i, part * $width + lane] = $held[lane]
        """,
        column=_SPLIT,
        widths=(2, 4, 5),
    ),
    Frame(
        "shared memory",
        """
        for i in T.thread_binding($rows, thread="blockIdx.x"):
            for lane in T.thread_binding($width, thread="threadIdx.x"):
                $held = T.alloc_buffer(($width,), "$dtype", scope="shared")
                for part in range($parts):
                    if part * $width + lane < $columns:
                        $held[lane] = $value
                    if part * $width + $width - 1 - lane < $columns:
                        $out[i, part * $width + $width - 1 - lane] = $held[$width - 1 - lane]
        """,
        column=_SPLIT,
        widths=(4, 16, 32),
    ),
    Frame(
        "software pipeline",
        """
        for i in T.thread_binding($rows, thread="blockIdx.x"):
            for lane in T.thread_binding($width, thread="threadIdx.x"):
                for part in T.serial(
                    $parts, annotations={"software_pipeline_stage": [0, 1], "software_pipeline_order": [0, 1]}
                ):
                    with T.sblock("both"):
                        $held = T.sblock_alloc_buffer(($width,), "$dtype", scope="shared")
                        with T.sblock("compute"):
                            $held[lane] = $value
                        with T.sblock("copy"):
                            $out[i, part * $width + $width - 1 - lane] = $held[$width - 1 - lane]
        """,
        column=_SPLIT,
        widths=(2, 4, 8),
        has_one_statement=True,
        has_no_tail=True,
        may_be_dynamic=False,
    ),
    Frame(
        "two kernels",
        """
        $held = T.sblock_alloc_buffer(($columns, $rows), "$dtype")
        for i in T.thread_binding($rows, thread="threadIdx.x"):
            for j in range($columns):
                $held[j, i] = $value
        for j in T.thread_binding($columns, thread="blockIdx.x"):
            for i in T.thread_binding($rows, thread="threadIdx.x"):
                $out[i, j] = $held[j, i]
        """,
    ),
    PLAIN_REDUCTION,
    Frame(
        "reductions in one accumulator",
        """
        for lane in T.thread_binding(1, thread="threadIdx.x"):
            $held = T.alloc_buffer((1,), "$dtype", scope="local")
            for row in range($rows):
                $held[0] = $identity
                for part in range($parts):
                    for step in range(T.min($width, $columns - part * $width)):
                        $held[0] = $combined
                $out[row] = $held[0]
        """,
        "row",
        "(part * $width + step)",
        widths=(2, 3, 8),
        reduces=True,
        total="$held[0]",
    ),
    Frame(
        "reduction across threads",
        """
        for i in T.thread_binding($rows, thread="blockIdx.x"):
            for part in range($parts):
                for lane in T.thread_binding($width, thread="threadIdx.x"):
                    with T.sblock("reduce"):
                        row = T.axis.spatial($rows, i)
                        column = T.axis.reduce($columns, part * $width + lane)
                        T.where(part * $width + lane < $columns)
                        with T.init():
                            $out[row] = $identity
                        $out[row] = $combined
        """,
        "row",
        "column",
        widths=(3, 4, 6, 8, 16, 32, 64),
        has_one_statement=True,
        reduces=True,
    ),
)
