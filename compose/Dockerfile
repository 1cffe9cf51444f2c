# The coordinator, and the clients that train with torch.
ARG BASE=python:3.11-slim

# A stage of its own, so that only a change to the dependencies installs them again.
FROM ${BASE} AS requirements
COPY pyproject.toml compose/requirements.py /tmp/
RUN python /tmp/requirements.py /tmp/pyproject.toml full > /requirements.txt

FROM ${BASE}
ENV PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore PIP_DISABLE_PIP_VERSION_CHECK=1
RUN pip install --quiet torch --index-url https://download.pytorch.org/whl/cpu
COPY --from=requirements /requirements.txt /tmp/
RUN pip install --quiet --requirement /tmp/requirements.txt

# `hand-over` is chown with the capability to give files away (a version 2 file capability: effective,
# CAP_CHOWN). It works only in a container that is granted CHOWN, which the coordinator's alone is.
RUN useradd --uid 10001 --home-dir /tmp sdflmq \
 && install -d -o 10001 /run/federation \
 && cp /bin/chown /usr/local/bin/hand-over \
 && python -c "import os, struct; os.setxattr('/usr/local/bin/hand-over', 'security.capability', struct.pack('<5I', 0x02000001, 1, 0, 0, 0))"

# A CPU limit is a share of time, so more threads would only spend it sooner.
ENV OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 PYTHONUNBUFFERED=1 SDFLMQ_HEALTH_FILE=/tmp/alive
HEALTHCHECK --interval=30s --timeout=20s --start-period=5m CMD find /tmp/alive -mmin -1 | grep -q .
ENTRYPOINT ["sh", "/client.sh"]

# The scripts may come from a checkout with CRLF line ends, which sh cannot read.
COPY . /tmp/source
RUN pip install --quiet /tmp/source && install -m 644 /tmp/source/compose/c*.sh / \
 && sed -i 's/\r$//' /c*.sh && rm -r /tmp/source
USER 10001
