"""Writes an epoch's checkpoint while the next epoch trains."""

from concurrent.futures import Future, ThreadPoolExecutor

from blacksmith.common.storage.record import Record, StoredFile
from blacksmith.common.storage.run_folder import RunFolder


class CheckpointWriter:
    """One epoch is under way at a time, and its manifest is written last."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._staged: dict[str, bytes] = {}  # by the file's name
        self._writing: Future[None] | None = None

    def stage(self, stem: str, content: bytes) -> StoredFile:
        """Hold tensors for the next commit. They cannot be loaded until it is done."""
        file = self._folder.file_for(stem, content)
        self._staged[file.name] = content
        return file

    def begin_commit(self, record: Record, previous: Record | None) -> None:
        """Start `RunFolder.commit` in a thread. Neither record may change from now on."""
        self.wait()
        # A final run has dropped its optimiser's state, so that is never written.
        named = {file.name for file in record.files()}
        files = {name: content for name, content in self._staged.items() if name in named}
        self._staged = {}
        thread = ThreadPoolExecutor(1, "checkpoint")
        self._writing = thread.submit(self._write, files, record, previous)
        thread.shutdown(wait=False)

    def wait(self) -> None:
        """Wait until the commit that has begun is done, and raise its error."""
        writing, self._writing = self._writing, None
        if writing is not None:
            writing.result()

    def _write(self, files: dict[str, bytes], record: Record, previous: Record | None) -> None:
        self._folder.check_fence()
        for name, content in files.items():
            self._folder.store.write(name, content)
        self._folder.commit(record, previous)
