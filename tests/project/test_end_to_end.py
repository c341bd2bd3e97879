"""The pipeline from end to end, taking each next command from the summary of the previous one."""

from helpers import make_mask, read_exported_boxes, run_cli, save_pairs
from review_helpers import edit_review_file, find_review_file


def test_camo_from_source_through_labelling_to_canvases(tmp_path):
    stems = [f"camourflage_{number:05}" for number in range(1, 11)]
    for split, names in (("Train", stems[:8]), ("Test", stems[8:])):
        save_pairs(tmp_path / "Images" / split, tmp_path / "GT", names, make_mask([30, 20, 90, 70]))

    def run_step(*arguments):
        """Run a command, and return the one that it names next."""
        process = run_cli(*arguments, cwd=tmp_path)
        return process.stdout, process.stdout.splitlines()[-1].removeprefix("Next: rcod ").split()

    assert run_step("masks2boxes", "--classes", "camo")[1] == ["review", "--labelme"]
    assert "review" in run_cli("build-sfr", cwd=tmp_path, code=1).stderr
    run_step("review")
    dataset = tmp_path / "rcod-dataset"
    for number, stem in enumerate(stems):
        edit_review_file(find_review_file(dataset, stem), label="owl" if number % 2 else "cat")
    summary, next_command = run_step("review")
    assert "--resplit" in summary and next_command == ["build-sfr", "--grids", "2,3,4"]
    assert run_step(*next_command)[1] == ["train"]
    summary, next_command = run_step("masks2boxes", "--resplit", "--seed", "1")
    assert "stale" in summary
    classes = sorted(boxes[0][0] for _, boxes in read_exported_boxes(dataset, "test").values())
    assert classes == ["cat", "cat", "owl", "owl"]
    run_step(*next_command)
    assert "0 faults, 0 leaks" in run_step("check")[0]
