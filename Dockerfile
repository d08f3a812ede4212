# Any base with Python 3.11 or later and its venv module will do.
ARG BASE=docker.io/library/python:3.11-slim-bookworm

FROM ${BASE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
COPY . /src
# Arrow loads its Flight and cloud storage libraries only if they are there, and ridgewatch uses none.
RUN python3 -m venv /opt/ridgewatch \
 && /opt/ridgewatch/bin/pip install --only-binary :all: --constraint /src/constraints.txt /src \
 && /opt/ridgewatch/bin/pip uninstall --yes pip setuptools \
 && cd /opt/ridgewatch/lib/python3*/site-packages \
 && find pandas pyarrow scipy -type d \( -name tests -o -name include \) -prune -exec rm -r {} + \
 && rm -f pyarrow/*flight* pyarrow/*s3* pyarrow/*gcs* pyarrow/*azure*

FROM ${BASE}
COPY --from=build /opt/ridgewatch /opt/ridgewatch
RUN useradd --uid 10001 --no-create-home --home-dir /data --shell /usr/sbin/nologin ridgewatch \
 && install -d -o ridgewatch -g ridgewatch /data
ENV PATH=/opt/ridgewatch/bin:$PATH RIDGEWATCH_LISTEN=0.0.0.0:8642 OPENBLAS_NUM_THREADS=1
USER 10001:10001
# SQLite's file is all that the daemon writes, so the rest of the file system may be read-only.
WORKDIR /data
VOLUME /data
EXPOSE 8642
HEALTHCHECK --interval=10s --timeout=5s --start-period=20s \
    CMD ["python", "-c", "import http.client, os, sys; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['RIDGEWATCH_LISTEN'].rpartition(':')[2])); c.request('GET', '/healthz'); sys.exit(c.getresponse().status != 200)"]
ENTRYPOINT ["ridgewatch"]
CMD ["serve"]
