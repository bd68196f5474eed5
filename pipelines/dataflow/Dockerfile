# One image launches the template and runs its workers. From the repository's root:
#   docker build -f pipelines/dataflow/Dockerfile -t IMAGE .
ARG BEAM_VERSION=2.79.0
FROM gcr.io/dataflow-templates-base/python314-template-launcher-base AS launcher

# Its entry point, which starts a worker, must stay. Dataflow names the launcher by itself.
FROM apache/beam_python3.14_sdk:${BEAM_VERSION}
ARG BEAM_VERSION
COPY --from=launcher /opt/google/dataflow/python_template_launcher /opt/google/dataflow/python_template_launcher

WORKDIR /template
COPY setup.py pyproject.toml README.md LICENSE source/
COPY ope_beam source/ope_beam
RUN pip install --no-cache-dir "apache-beam[gcp]==${BEAM_VERSION}" "./source[delta,iceberg]" && rm -rf source

COPY pipelines/dataflow/launcher.py launcher.py
ENV FLEX_TEMPLATE_PYTHON_PY_FILE=/template/launcher.py
ENV OPENBLAS_NUM_THREADS=1
