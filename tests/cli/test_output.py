"""The command's standard output, and options for a file's layout."""

import errno
import io
import os
import subprocess
import sys

import pytest

import regresso
from regresso.cli import main


@pytest.fixture
def predict(tmp_path):
    """The arguments that score 5,000 rows, all flagged, whose column is named like a spreadsheet's formula."""
    regresso.fit({"=2+3": range(20), "y": range(20)}, "y", model="linear").save(tmp_path / "m.json")
    (tmp_path / "t.csv").write_text("=2+3\n" + "99\n" * 5000)
    return ["predict", str(tmp_path / "m.json"), str(tmp_path / "t.csv")]


def status_of(monkeypatch, arguments):
    monkeypatch.setattr(sys, "argv", ["regresso", *arguments])
    try:
        main()
    except SystemExit as stopped:
        return stopped.code
    return 0


class Failing(io.RawIOBase):
    """Takes its first bytes a few at a time, and then fails."""

    def __init__(self, number):
        self.number, self.room = number, 3

    def writable(self):
        return True

    def write(self, content):
        if not self.room:
            raise OSError(self.number, os.strerror(self.number))
        self.room -= 1
        return 1


@pytest.mark.parametrize("is_long", [False, True])
@pytest.mark.parametrize(
    ("number", "platform", "status"),
    [
        (errno.ENOSPC, "linux", 2),
        (errno.EPIPE, "linux", 0),
        (errno.EINVAL, "linux", 2),
        (errno.EINVAL, "win32", 0),
    ],
)
def test_a_full_disk_is_an_error_and_a_closed_pipe_is_not(
    monkeypatch, capfd, predict, is_long, number, platform, status
):
    stream = Failing(number)
    with monkeypatch.context() as patch:
        write = stream.write
        stream.write = lambda content: patch.setattr(sys, "platform", platform) or write(content)
        patch.setattr(sys, "stdout", io.TextIOWrapper(stream, write_through=True))
        assert status_of(patch, predict if is_long else ["--version"]) == status
    assert ("Cannot write to standard output" in capfd.readouterr().err) == bool(status)


def test_a_reader_may_leave_early(predict):
    command = [sys.executable, "-m", "regresso", *predict]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as running:
        assert running.stdout.readline().startswith(b"=2+3,prediction")
        running.stdout.close()
        assert (running.stderr.read(), running.wait()) == (b"", 0)


def test_a_flag_is_no_spreadsheet_formula(monkeypatch, capfd, predict):
    assert status_of(monkeypatch, predict) == 0
    assert capfd.readouterr().out.splitlines()[1].endswith(",'=2+3 above training range")


@pytest.mark.parametrize(
    ("options", "rows"), [(["--skip", "4000", "--header", "4001"], 0), (["--skip", "2,4-5"], 4997)]
)
def test_rows_are_skipped_by_count_or_by_list(monkeypatch, capfd, predict, options, rows):
    assert status_of(monkeypatch, [*predict, *options]) == (0 if rows else 2)
    assert len(capfd.readouterr().out.splitlines()[1:]) == rows
