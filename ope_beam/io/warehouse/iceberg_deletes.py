"""Decides which delete files of an Iceberg snapshot apply to each data file, as the specification requires."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable

from pyiceberg.manifest import DataFileContent

from ope_beam.io.warehouse.deletes import RowDeletes
from ope_beam.io.warehouse.deletion_vectors import FRAME_BYTES, StoredVector
from ope_beam.io.warehouse.iceberg_manifests import ContentFile
from ope_beam.io.warehouse.position_deletes import PositionDeleteFile, PositionDeletes

type _PartitionKey = tuple[int, str]


class DeleteIndex:
    """A lookup takes no time for the delete files of other data files, or for those that a partition shares."""

    def __init__(
        self, delete_files: Iterable[ContentFile], unpartitioned_spec_ids: Container[int], locate: Callable[[str], str]
    ) -> None:
        self._locate = locate
        self._vectors: dict[str, list[ContentFile]] = defaultdict(list)
        self._positions: dict[str | _PartitionKey, list[PositionDeleteFile]] = defaultdict(list)  # oldest first
        self._newest_equality: dict[_PartitionKey | None, ContentFile] = {}  # None is for all partitions
        for file in sorted(delete_files, key=lambda file: file.sequence_number):
            if DataFileContent(file.content) == DataFileContent.EQUALITY_DELETES:
                is_global = file.spec_id in unpartitioned_spec_ids
                self._newest_equality[None if is_global else _get_partition_key(file)] = file
            elif file.format == "puffin":
                if file.referenced_path is None:
                    raise ValueError(f"a deletion vector in {file.path} has no referenced_data_file")
                self._vectors[file.referenced_path].append(file)
            else:
                descriptor = PositionDeleteFile(locate(file.path), file.format, file.row_count, file.sequence_number)
                self._positions[file.referenced_path or _get_partition_key(file)].append(descriptor)

    def find_equality_deletes(self, data_file: ContentFile) -> ContentFile | None:
        """Unlike positions, these apply only to the data of earlier commits."""
        for key in (None, _get_partition_key(data_file)):
            file = self._newest_equality.get(key)
            if file and file.sequence_number > data_file.sequence_number:
                return file
        return None

    def find_row_deletes(self, data_file: ContentFile) -> RowDeletes | None:
        """A deletion vector includes the positions of all earlier delete files, so it replaces them."""
        sequence_number = data_file.sequence_number
        vectors = [file for file in self._vectors.get(data_file.path, ()) if file.sequence_number >= sequence_number]
        if len(vectors) > 1:
            raise ValueError(f"{data_file.path} has {len(vectors)} deletion vectors, expected at most 1")
        if vectors:
            return self._describe_vector(vectors[0], data_file)
        own_files = [
            file for file in self._positions.get(data_file.path, ()) if file.sequence_number >= sequence_number
        ]
        partition_files = self._positions.get(_get_partition_key(data_file), [])
        if not own_files and not (partition_files and partition_files[-1].sequence_number >= sequence_number):
            return None
        return PositionDeletes(
            row_count=data_file.row_count,
            deleted_count=sum(file.row_count for file in own_files),
            recorded_path=data_file.path,
            sequence_number=sequence_number,
            own_files=own_files,
            partition_files=partition_files,
        )

    def _describe_vector(self, vector: ContentFile, data_file: ContentFile) -> StoredVector:
        if vector.content_offset is None or vector.content_size is None:
            raise ValueError(f"a deletion vector in {vector.path} has no content_offset or content_size_in_bytes")
        return StoredVector(
            row_count=data_file.row_count,
            deleted_count=vector.row_count,
            path=self._locate(vector.path),
            offset=vector.content_offset,
            size=vector.content_size - FRAME_BYTES,
        )


def _get_partition_key(file: ContentFile) -> _PartitionKey:
    """Values are compared as text, so that NaN equals NaN."""
    return file.spec_id, repr(file.partition)
