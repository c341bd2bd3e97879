"""Random interleavings of edits, copies, imports, renames, reruns, deletions and kills."""

import shutil
import tempfile
from itertools import count
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from helpers import read_exported_boxes
from rcod_data.dataset import masks_to_boxes, sync_dataset
from rcod_data.dataset.storage import read_state
from rcod_data.duplicates.exact import compute_file_digest
from rcod_data.review import review
from review_helpers import SimulatedKill, edit_review_file, fail_after, rename_pair, write_source

INDEXES = st.integers(0, 5)
KILL_POINTS = st.none() | st.integers(0, 25)


class ReviewMachine(RuleBasedStateMachine):
    """Each edit draws a box that no other edit has, which identifies it in the history."""

    @initialize()
    def create_dataset(self):
        self.root = Path(tempfile.mkdtemp())
        self.source, self.dataset = write_source(self.root / "source"), self.root / "dataset"
        self.inbox, self.copies = self.dataset / "review", []
        self.numbers = count(1)
        self.saved_edits = {}  # (image digest, box) by the content of the saved file
        self.imported_edits = set()
        self.decisions, self.history, self.revision_count = {}, b"", 0
        masks_to_boxes(self.source, self.dataset)
        review(self.dataset, all_images=True)

    def teardown(self):
        if hasattr(self, "root"):
            shutil.rmtree(self.root)

    def run_command(self, command, kill_point=None, *, directories=(), reverts=False):
        """Run `command` to completion, after an interrupted attempt, and check the history."""
        paths = [path for root in (self.inbox, *directories) for path in root.rglob("*.json")]
        new_edits = {self.saved_edits.get(path.read_bytes()) for path in paths}
        new_edits -= {None, *self.imported_edits}
        if kill_point is not None:
            with fail_after(kill_point, SimulatedKill()):
                command()
        result = command()
        assert not getattr(result, "skipped", result)
        self.imported_edits |= new_edits

        state = read_state(self.dataset)
        revision_count = sum(map(len, state.history.revisions.values()))
        assert reverts or revision_count == self.revision_count + len(new_edits)
        self.revision_count = revision_count
        digests = {uid: record.digest for uid, record in state.history.records.items()}
        assert len(digests) == 3
        stored_edits = {
            (digests[uid], item.box.corners)
            for uid, revisions in state.history.revisions.items()
            for revision in revisions
            for item in revision.boxes
        }
        assert stored_edits >= self.imported_edits
        exported = read_exported_boxes(self.dataset) | read_exported_boxes(self.dataset, "test")
        for image in state.images.values():
            path = self.dataset / image.split / image.file_name
            assert compute_file_digest(path) == image.digest
            revision = state.history.get_current_revision(image.uid)
            boxes = [item.box for item in revision.boxes] if revision else []
            if boxes:
                expected = sorted(box.to_coco() for box in boxes)
                assert [bbox for _, bbox in exported[image.file_name][1]] == expected
            new_boxes = {corners for digest, corners in new_edits if digest == image.digest}
            if boxes != self.decisions.get(image.digest, []) and not reverts:
                assert new_boxes.intersection(box.corners for box in boxes)
            if new_boxes.difference(box.corners for box in boxes):
                assert state.history.list_conflicts(image.uid) or reverts or len(new_boxes) > 1
            self.decisions[image.digest] = boxes

    @rule(location=INDEXES, index=INDEXES, reviewed=st.booleans())
    def edit_file(self, location, index, reviewed):
        directories = [self.inbox, *self.copies]
        paths = sorted(directories[location % len(directories)].rglob("*.jpg"))
        if paths and (path := paths[index % len(paths)].with_suffix(".json")).exists():
            number = next(self.numbers)
            edit_review_file(path, bbox=[0, 0, number, 7], reviewed=reviewed)
            digest = compute_file_digest(path.with_suffix(".jpg"))
            self.saved_edits[path.read_bytes()] = digest, (0, 0, number, 7)

    @rule(index=INDEXES)
    def save_file_without_edit(self, index):
        if paths := sorted(self.inbox.rglob("*.json")):
            path = paths[index % len(paths)]
            edit = self.saved_edits.get(path.read_bytes())
            self.saved_edits[edit_review_file(path).read_bytes()] = edit

    @precondition(lambda self: self.inbox.is_dir())
    @rule()
    def copy_inbox(self):
        self.copies.append(shutil.copytree(self.inbox, self.root / f"copy{len(self.copies)}"))

    @precondition(lambda self: self.copies)
    @rule(
        index=INDEXES,
        destination=st.sampled_from([".", "review"]),
        copy_function=st.sampled_from([shutil.copy2, shutil.copyfile]),
    )
    def copy_back(self, index, destination, copy_function):
        copy = self.copies[index % len(self.copies)]
        target = self.inbox / destination
        shutil.copytree(copy, target, dirs_exist_ok=True, copy_function=copy_function)

    @precondition(lambda self: self.copies)
    @rule(index=INDEXES, kill_point=KILL_POINTS)
    def import_copy(self, index, kill_point):
        copy = self.copies[index % len(self.copies)]
        if any(copy.rglob("*.json")):
            self.run_command(
                lambda: review(self.dataset, import_from=copy), kill_point, directories=[copy]
            )

    @rule(kill_point=KILL_POINTS)
    def run_review(self, kill_point):
        self.run_command(lambda: review(self.dataset, all_images=True), kill_point)

    @rule(kill_point=KILL_POINTS)
    def run_sync(self, kill_point):
        self.run_command(lambda: sync_dataset(self.dataset), kill_point)

    @rule(index=INDEXES)
    def revert_to_proposals(self, index):
        key = list(read_state(self.dataset).images)[index % 3]
        self.run_command(lambda: review(self.dataset, revert=key, revert_to=0), reverts=True)

    @rule(
        renamed_index=st.none() | INDEXES,
        deletes_state=st.booleans(),
        group=st.sampled_from(["auto", "none"]),
        seed=st.none() | INDEXES,
        kill_point=KILL_POINTS,
    )
    def run_conversion(self, renamed_index, deletes_state, group, seed, kill_point):
        if renamed_index is not None:
            stem = sorted(self.source.glob("images/*"))[renamed_index % 3].stem
            rename_pair(self.source, stem, f"renamed{next(self.numbers)}")
        if deletes_state:
            (self.dataset / "rcod.json").unlink()
        options = {} if seed is None else {"resplit": True, "test_fraction": 0.4, "seed": seed}
        self.run_command(
            lambda: masks_to_boxes(
                self.source, self.dataset, group=group, split_by="image", **options
            ),
            kill_point,
        )

    @rule(index=st.none() | INDEXES)
    def delete_review_files(self, index):
        if index is None:
            shutil.rmtree(self.inbox, ignore_errors=True)
        elif paths := sorted(self.inbox.rglob("*.json")):
            paths[index % len(paths)].unlink()

    @invariant()
    def check_history_is_append_only(self):
        history = (self.dataset / "history.jsonl").read_bytes()
        assert history.startswith(self.history)
        self.history = history


TestReviewMachine = ReviewMachine.TestCase
TestReviewMachine.settings = settings(
    max_examples=30, stateful_step_count=25, derandomize=True, database=None, deadline=None
)
