"""Packaging. Beam ships this file to workers as `--setup_file`, so it holds all the metadata."""

import runpy
import shutil
from pathlib import Path

from setuptools import find_packages, setup
from setuptools.command.build_py import build_py

ROOT = Path(__file__).parent


class CleanBuild(build_py):
    """pip reuses a clone's `build/`, so a wheel would include modules that an upgrade has deleted."""

    def run(self) -> None:
        shutil.rmtree(Path(self.build_lib, "ope_beam"), ignore_errors=True)
        super().run()


setup(
    name="ope-beam",
    version=runpy.run_path(str(ROOT / "ope_beam" / "version.py"))["__version__"],
    description="Off-policy evaluation on Apache Beam",
    long_description=(ROOT / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires="==3.14.*",  # Beam has no wheels for 3.15, where pip would compile gRPC from source
    # An editable install is then an entry of `sys.path`, which cache files that 0.2.0 left in site-packages cannot
    # shadow. Without it, setuptools installs an import hook, which they do shadow.
    package_dir={"": "."},
    packages=find_packages(include=["ope_beam", "ope_beam.*"]),
    package_data={"ope_beam": ["py.typed", "__init__.pyi", "report/templates/*"]},
    install_requires=[
        "apache-beam>=2.77,<2.80",  # the releases that are tested: a few of Beam's private names are used
        "fastavro[codecs]>=1.16",
        "jinja2>=3.1",
        "lazy-loader>=0.6",
        "msgspec>=0.23",
        "numba>=0.68,<0.69",  # compiled.py and addresses.py use its private names
        "numpy>=2.4",  # the latest that Beam 2.77 allows
        "plotly>=7.3",
        "pyarrow>=25",  # likewise
        "pyyaml>=6",
        "scipy>=1.18",
        "tqdm>=4.70",
    ],
    extras_require={
        "aws": ["boto3>=1.45"],
        "delta": ["deltalake>=1.8", "pyroaring>=1.2"],
        "gcp": ["apache-beam[gcp]", "google-cloud-bigquery-storage>=2.44"],
        "iceberg": ["cachetools>=6", "pyiceberg>=0.12", "pyroaring>=1.2"],
        "sklearn": ["scikit-learn>=1.10", "threadpoolctl>=3.8"],
        "test": [
            "docstring-parser",
            "gcp-storage-emulator",
            "gymnasium>=1.4",
            "jsonschema",
            "pandas",
            "playwright",
            "polars",
            "pytest",
            "pytest-xdist",
            "scikit-learn>=1.10",
            "sqlalchemy",  # for the catalog that writes Iceberg tables
        ],
        "dev": ["build", "duckdb", "mypy", "ruff", "types-PyYAML", "types-tqdm"],
    },
    cmdclass={"build_py": CleanBuild},
    entry_points={"console_scripts": ["ope-beam = ope_beam.cli.process:run"]},
)
