"""Writes the Delta and Iceberg tables in this directory with Spark, and Spark's reading of each to `expected/`.

It needs Java 17, Maven, and an environment with `pyspark==4.1.4` and `pyarrow`:

    JAVA_HOME=... python tests/spark_tables/make.py [TABLE ...]

Every table is a bandit log with a unique `id`. `expected/NAME.parquet` has the rows of its current version, and
`expected/NAME.v7.parquet` those of an Iceberg table's `metadata/v7.metadata.json`.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import SparkSession

OUTPUT_DIRECTORY = Path(__file__).parent
WAREHOUSE = Path("/tmp/spark-tables")  # Iceberg records absolute paths
ARTIFACTS = [
    "io.delta:delta-spark_4.1_2.13:4.4.1",
    "io.delta:delta-storage:4.4.1",
    "io.delta:delta-kernel-api:4.4.1",
    "io.delta:delta-kernel-defaults:4.4.1",
    "org.apache.iceberg:iceberg-spark-runtime-4.1_2.13:1.12.0",
]
ROW_GROUP_ROWS = 50
SPARK_SETTINGS = {
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.driver.host": "127.0.0.1",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.shuffle.partitions": "1",
    "spark.sql.warehouse.dir": str(WAREHOUSE),
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension,"
    "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
    "spark.sql.catalog.iceberg": "org.apache.iceberg.spark.SparkCatalog",
    "spark.sql.catalog.iceberg.type": "hadoop",
    "spark.sql.catalog.iceberg.warehouse": str(WAREHOUSE),
    "spark.sql.catalog.iceberg.cache-enabled": "false",
    "spark.databricks.delta.snapshotPartitions": "1",
    "spark.hadoop.parquet.block.row.count.limit": str(ROW_GROUP_ROWS),
}
ICEBERG_PROPERTIES = {
    **{f"write.{operation}.mode": "merge-on-read" for operation in ("delete", "update", "merge")},
    "write.parquet.row-group-size-bytes": 1,
    "write.parquet.row-group-check-min-record-count": ROW_GROUP_ROWS,
    "write.parquet.row-group-check-max-record-count": ROW_GROUP_ROWS,
}
LOG_COLUMNS = {
    "id": "id",
    "reward": "cast(pmod(hash(id), 1000) / 100 as double)",
    "behavior_prob": "cast(0.2 + id % 4 / 10 as double)",
    "target_prob": "cast(0.1 + id % 7 / 12 as double)",
    "country": "if(id % 3 = 0, 'DE', 'US')",
}


def select_rows(start, stop, **columns):
    """A query for the ids in [start, stop). `columns` adds or replaces expressions."""
    expressions = ", ".join(f"{expression} AS {name}" for name, expression in (LOG_COLUMNS | columns).items())
    return f"SELECT {expressions} FROM range({start}, {stop}, 1, 1)"


class SparkTable:
    """The table `name`, whose prefix is its format."""

    def __init__(self, spark, name):
        self.spark = spark
        self.name = name
        self.format = name.partition("_")[0]
        self.directory = WAREHOUSE / name
        self.identifier = f"delta.`{self.directory}`" if self.format == "delta" else f"iceberg.{name}"
        self.retained_metadata = set()

    def execute(self, *statements):
        for statement in statements:
            self.spark.sql(statement.replace("$table", self.identifier)).collect()

    def create(self, query, properties, partition_by=None):
        properties = (ICEBERG_PROPERTIES if self.format == "iceberg" else {}) | properties
        assignments = ", ".join(f"'{key}' = '{value}'" for key, value in properties.items())
        partitioning = f"PARTITIONED BY ({partition_by})" if partition_by else ""
        self.execute(f"CREATE TABLE $table USING {self.format} {partitioning} TBLPROPERTIES ({assignments}) AS {query}")

    def insert(self, query):
        self.execute(f"INSERT INTO $table BY NAME {query}")

    def set_property(self, key, value):
        self.execute(f"ALTER TABLE $table SET TBLPROPERTIES ('{key}' = '{value}')")

    def merge(self, query):
        self.execute(
            f"MERGE INTO $table old USING ({query}) new ON old.id = new.id "
            "WHEN MATCHED AND new.id % 2 = 0 THEN DELETE "
            "WHEN MATCHED THEN UPDATE SET reward = new.reward + 5 WHEN NOT MATCHED THEN INSERT *"
        )

    def load_java_table(self):
        """For the changes to an Iceberg table that Spark's SQL cannot express."""
        spark_utilities = self.spark._jvm.org.apache.iceberg.spark.Spark3Util
        return spark_utilities.loadIcebergTable(self.spark._jsparkSession, self.identifier)

    def save_expected_rows(self, is_current=False):
        """Also retains the metadata that this version of an Iceberg table needs."""
        suffix = ""
        if self.format == "iceberg":
            version = "v" + (self.directory / "metadata/version-hint.text").read_text().strip()
            manifests = self.spark.sql(f"SELECT path FROM {self.identifier}.manifests").collect()
            manifest_list = self.load_java_table().currentSnapshot().manifestListLocation()
            paths = [f"{version}.metadata.json", manifest_list, *(row.path for row in manifests)]
            self.retained_metadata |= {Path(path).name for path in paths}
            suffix = "" if is_current else f".{version}"
        rows = self.spark.table(self.identifier)
        variant_columns = [field.name for field in rows.schema if "variant" in field.dataType.simpleString()]
        rows = rows.drop(*variant_columns).orderBy("id").toArrow()
        pq.write_table(rows, OUTPUT_DIRECTORY / f"expected/{self.name}{suffix}.parquet", compression="zstd")

    def publish(self):
        """Moves the table here, without checksum files and the metadata of other Iceberg versions."""
        self.save_expected_rows(is_current=True)
        for path in list(self.directory.rglob("*")):
            if path.suffix == ".crc" or (path.parent.name == "metadata" and path.name not in self.retained_metadata):
                path.unlink()
        shutil.rmtree(OUTPUT_DIRECTORY / self.name, ignore_errors=True)
        shutil.move(self.directory, OUTPUT_DIRECTORY / self.name)


def write_deletion_vectors(table, properties):
    """The country XX occurs only in deleted rows. The second row group of the first file is deleted entirely."""
    table.create(select_rows(0, 400, country=f"if(id % 41 = 0, 'XX', {LOG_COLUMNS['country']})"), properties)
    table.insert(select_rows(400, 700))
    table.insert(select_rows(700, 800))
    table.execute(
        "DELETE FROM $table WHERE country = 'XX' OR id BETWEEN 50 AND 99 OR id IN (149, 150, 399, 400)",
        "UPDATE $table SET reward = reward + 10 WHERE id % 17 = 0 AND id < 700",
    )
    table.merge(select_rows(680, 700) + " UNION ALL " + select_rows(800, 820))
    table.execute("DELETE FROM $table WHERE id % 13 = 0 AND id < 400")


def write_delta_deletion_vectors(table):
    write_deletion_vectors(table, {"delta.enableDeletionVectors": "true", "delta.checkpointInterval": 5})


def write_iceberg_deletion_vectors(table):
    write_deletion_vectors(table, {"format-version": 3})


def write_delta_column_mapping(table):
    """Partitions, compaction, renamed and dropped columns, and a V2 checkpoint that replaces the first commits."""
    columns = {"net": "cast(id % 9 as double)", "shop": "'old'", "user": "named_struct('plan', id % 2, 'age', 30)"}
    properties = {
        "delta.enableDeletionVectors": "true",
        "delta.columnMapping.mode": "name",
        "delta.checkpointPolicy": "v2",
        "delta.checkpointInterval": 9,
    }
    table.create(select_rows(0, 150, **columns), properties, partition_by="country")
    table.insert(select_rows(150, 300, **columns))
    table.execute(
        "DELETE FROM $table WHERE id % 11 = 0",
        "OPTIMIZE $table WHERE country = 'US'",
        "ALTER TABLE $table RENAME COLUMN reward TO gross",
        "ALTER TABLE $table RENAME COLUMN net TO reward",
        "ALTER TABLE $table RENAME COLUMN user.plan TO tier",
        "ALTER TABLE $table DROP COLUMNS (shop, user.age)",
        "ALTER TABLE $table ADD COLUMNS (shop string, user.age int)",
        "DELETE FROM $table WHERE id % 10 = 3",
        "UPDATE $table SET shop = 'new', user.age = 40 WHERE id % 30 = 1",
    )
    for path in table.directory.glob("_delta_log/0000000000000000000[0-8].json"):
        path.unlink()


def write_type_changes(table, properties, changes, partition_by):
    """Inserts rows before and after `changes`, which maps a column to its expression, old type and new type."""
    changes = changes | {
        "price": ("cast(0.1 + id % 3 as float)", "float", "double"),
        "quantity": ("id % 5", "int", "bigint"),
        "tier": ("7", "int", "bigint"),
        "fee": ("1.5", "decimal(4, 2)", "decimal(22, 2)"),
    }
    old = {name: f"cast({expression} as {old_type})" for name, (expression, old_type, _) in changes.items()}
    new = {name: f"cast({expression} as {new_type})" for name, (expression, _, new_type) in changes.items()}
    for columns in (old, new):
        price = columns["price"]
        columns |= {
            "basket": f"if(id % 7 = 0, null, named_struct('price', {price}, 'note', if(id % 2 = 0, 'x', null)))",
            "prices": f"if(id % 5 = 0, null, array({price}, null))",
            "items": f"slice(array(named_struct('price', {price}), null, named_struct('price', null)), 1, id % 4)",
            "price_by_name": f"map('a', {price})",
        }
    table.create(select_rows(0, 70, **old), properties, partition_by)
    new_types = {name: new_type for name, (_, _, new_type) in changes.items()}
    new_types |= dict.fromkeys(
        ["basket.price", "prices.element", "items.element.price", "price_by_name.value"], "double"
    )
    table.execute(*(f"ALTER TABLE $table ALTER COLUMN {name} TYPE {dtype}" for name, dtype in new_types.items()))
    table.insert(select_rows(70, 140, **new))


def write_delta_type_widening(table):
    changes = {
        "amount": ("id % 4 / 4", "decimal(4, 2)", "decimal(22, 4)"),
        "day": ("date_add(date'2026-03-01', cast(id % 2 as int))", "date", "timestamp_ntz"),
        "points": ("id % 3", "int", "decimal(12, 2)"),
        "score": ("id % 3", "int", "double"),
        "rate": ("0.25", "float", "double"),
        "bonus": ("2", "int", "double"),
    }
    properties = {"delta.enableTypeWidening": "true", "delta.feature.timestampNtz": "supported"}
    write_type_changes(table, properties, changes, partition_by="tier, rate, fee, bonus")
    table.execute("ALTER TABLE $table ADD COLUMNS (items.element.color string)")


def write_iceberg_type_promotion(table):
    """Also adds columns with initial defaults: at the top level, in a struct, in a list, and in an added struct."""
    changes = {
        "amount": ("id % 4 / 4", "decimal(4, 2)", "decimal(22, 2)"),
        "rate": ("cast(0.1 as float)", "float", "double"),
    }
    write_type_changes(table, {"format-version": 3}, changes, partition_by="tier, rate, fee")
    table.execute("ALTER TABLE $table ADD COLUMNS (device struct<model: string>)")
    iceberg = table.spark._jvm.org.apache.iceberg
    string_type = getattr(iceberg.types, "Types$StringType").get()
    update = table.load_java_table().updateSchema()
    for parent, name in [(None, "channel"), ("basket", "currency"), ("items", "color"), ("device", "system")]:
        update.addColumn(parent, name, string_type, None, iceberg.expressions.Expressions.lit(f"default {name}"))
    update.commit()
    table.execute("UPDATE $table SET channel = null, basket.currency = 'EUR' WHERE id IN (1, 2, 121)")


def write_variant_columns(table, properties, shredding_property):
    """The first column is a variant, which is shredded only in the second file."""
    variant = 'parse_json(concat(\'{"n": \', id, \', "s": "x"}\'))'
    query = f"SELECT {variant} AS payload, *, named_struct('details', {variant}) AS context FROM "
    table.create(f"{query} ({select_rows(0, 100)})", properties)
    table.set_property(shredding_property, "true")
    table.insert(f"{query} ({select_rows(100, 200)})")
    table.execute("DELETE FROM $table WHERE id % 9 = 0")


def write_delta_variant(table):
    properties = {"delta.enableDeletionVectors": "true", "delta.columnMapping.mode": "id"}
    write_variant_columns(table, properties | {"delta.enableVariantShredding": "false"}, "delta.enableVariantShredding")


def write_iceberg_variant(table):
    properties = {"format-version": 3, "read.parquet.vectorization.enabled": "false"}  # it fails on shredded files
    write_variant_columns(table, properties, "write.parquet.shred-variants")


def write_delta_int96(table):
    """Spark's default encoding of timestamps, with values outside the range of nanoseconds."""
    times = "timestamp'9999-12-31 23:59:59.999999', timestamp'1600-01-01', timestamp'2026-03-01 00:00:00.000001', null"
    time = f"array({times})[id % 4]"
    columns = {"expiry": time, "contract": f"named_struct('expiry', {time})", "renewals": f"array({time})"}
    table.create(select_rows(0, 120, **columns), {"delta.appendOnly": "false"})


def write_iceberg_position_deletes(table):
    """Delete files for a partition and for one data file, in each format. Then deletion vectors replace some."""
    properties = {"format-version": 2, "write.delete.granularity": "partition"}
    table.create(select_rows(0, 200), properties, partition_by="country")
    table.insert(select_rows(200, 400))
    table.insert(select_rows(400, 430))
    table.execute("DELETE FROM $table WHERE id % 5 < 2")
    for file_format, remainder in [("avro", 1), ("orc", 2)]:
        table.set_property("write.delete.format.default", file_format)
        table.execute(f"DELETE FROM $table WHERE id % 21 = {remainder}")
    table.set_property("write.delete.format.default", "parquet")
    table.set_property("write.delete.granularity", "file")
    table.execute("ALTER TABLE $table DROP PARTITION FIELD country")
    table.merge(select_rows(420, 450))
    table.execute("DELETE FROM $table WHERE (id BETWEEN 400 AND 429 AND id % 3 = 0) OR id = 440")
    table.save_expected_rows()
    table.set_property("format-version", 3)
    table.execute("DELETE FROM $table WHERE id % 8 = 0 AND id < 200")


def add_equality_deletes(table, country, ids):
    path = table.directory / f"data/country={country}/equality-deletes.parquet"
    schema = pa.schema([pa.field("id", pa.int64(), metadata={"PARQUET:field_id": "1"})])
    pq.write_table(pa.table([ids], schema), path)
    java_table = table.load_java_table()
    field_ids = table.spark.sparkContext._gateway.new_array(table.spark._jvm.int, 1)
    field_ids[0] = 1
    builder = table.spark._jvm.org.apache.iceberg.FileMetadata.deleteFileBuilder(java_table.spec())
    builder.ofEqualityDeletes(field_ids).withPath(str(path)).withPartitionPath(f"country={country}")
    builder.withFileSizeInBytes(path.stat().st_size).withRecordCount(len(ids))
    java_table.newRowDelta().addDeletes(builder.build()).commit()


def write_iceberg_compaction(table):
    """Equality deletes in the partition DE, and then a compaction that leaves delete files which apply to nothing."""
    table.create(select_rows(0, 200), {"format-version": 2}, partition_by="country")
    table.execute("DELETE FROM $table WHERE id % 7 = 0")
    add_equality_deletes(table, "DE", [3, 6, 9])
    table.save_expected_rows()
    table.execute(
        f"CALL iceberg.system.rewrite_data_files(table => '{table.name}', options => map('rewrite-all', 'true'))"
    )


WRITERS = {
    "delta_deletion_vectors": write_delta_deletion_vectors,
    "delta_column_mapping": write_delta_column_mapping,
    "delta_type_widening": write_delta_type_widening,
    "delta_variant": write_delta_variant,
    "delta_int96": write_delta_int96,
    "iceberg_deletion_vectors": write_iceberg_deletion_vectors,
    "iceberg_position_deletes": write_iceberg_position_deletes,
    "iceberg_compaction": write_iceberg_compaction,
    "iceberg_type_promotion": write_iceberg_type_promotion,
    "iceberg_variant": write_iceberg_variant,
}


def start_spark(jar_directory):
    for artifact in ARTIFACTS:
        options = [f"-Dartifact={artifact}", f"-DoutputDirectory={jar_directory}"]
        subprocess.run(["mvn", "--quiet", "--batch-mode", "dependency:copy", *options], check=True)
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    settings = SPARK_SETTINGS | {"spark.driver.extraClassPath": f"{jar_directory}/*"}
    return SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()


def main(names):
    (OUTPUT_DIRECTORY / "expected").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as jar_directory, start_spark(jar_directory) as spark:
        for name in names:
            table = SparkTable(spark, name)
            shutil.rmtree(table.directory, ignore_errors=True)
            for path in OUTPUT_DIRECTORY.glob(f"expected/{name}.*"):
                path.unlink()
            WRITERS[name](table)
            table.publish()


if __name__ == "__main__":
    main(sys.argv[1:] or WRITERS)
