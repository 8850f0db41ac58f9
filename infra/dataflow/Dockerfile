# Images for Dataflow, built from the repository's root. They have not been built or run.
#
#   docker build -f infra/dataflow/Dockerfile --target worker .      (or gpu-worker, or launcher)
#
# The Python and Beam of this tag must be those of uv.lock, and of the machine that starts the job.
FROM apache/beam_python3.11_sdk:2.79.0 AS beam
# Google patches the launcher under this tag, and advises following it.
# hadolint ignore=DL3007
FROM gcr.io/dataflow-templates-base/python311-template-launcher-base:latest AS templates

FROM python:3.11-slim-bookworm AS worker
RUN pip install --no-cache-dir uv==0.14.0
WORKDIR /opt/phistore
COPY pyproject.toml uv.lock README.md ./
COPY featurestore featurestore
COPY models models
COPY pipelines pipelines
COPY phistore phistore
ENV PATH=/opt/phistore/.venv/bin:$PATH
# Beam's boot program would otherwise make an empty environment of its own.
ENV RUN_PYTHON_SDK_IN_DEFAULT_ENVIRONMENT=1
RUN uv sync --locked --no-cache --no-dev --no-editable --extra dataflow --extra train --extra envs --extra minari \
    && python -m ensurepip
COPY --from=beam /opt/apache/beam /opt/apache/beam
ENTRYPOINT ["/opt/apache/beam/boot"]

# Dataflow mounts the driver under /usr/local/nvidia. CUDA itself comes as wheels.
FROM worker AS gpu-worker
RUN uv pip install --no-cache "tensorflow[and-cuda]==2.22.1"
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
ENV TF_FORCE_GPU_ALLOW_GROWTH=true

FROM worker AS launcher
COPY --from=templates /opt/google/dataflow/python_template_launcher /opt/google/dataflow/python_template_launcher
COPY infra/dataflow/launch.py launch.py
ENV FLEX_TEMPLATE_PYTHON_PY_FILE=/opt/phistore/launch.py
ENTRYPOINT ["/opt/google/dataflow/python_template_launcher"]
