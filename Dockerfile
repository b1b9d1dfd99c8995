# Any image with Python 3.11 or later, its venv module and useradd will do.
ARG BASE=python:3.13-slim

FROM ${BASE} AS build

WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY app app
RUN python -m venv /opt/warmprefix \
    && /opt/warmprefix/bin/pip install --no-cache-dir --constraint constraints.txt ".[bedrock,otel,vertex]"

FROM ${BASE}

RUN useradd --uid 10001 --no-create-home --home-dir /data --shell /usr/sbin/nologin warmprefix \
    && install --directory --owner warmprefix --group warmprefix /data
COPY --from=build /opt/warmprefix /opt/warmprefix

ENV PATH=/opt/warmprefix/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    WARMPREFIX_HOME=/data

USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8000

HEALTHCHECK --interval=15s --timeout=5s --start-period=20s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/readyz'); exit(c.getresponse().status != 200)"]

# Off loopback the service refuses to start without keys and a provider: set WARMPREFIX_API_KEYS,
# WARMPREFIX_ADMIN_KEYS and one of OPENAI_BASE_URL, ANTHROPIC_API_KEY and OPENAI_API_KEY.
ENTRYPOINT ["warmprefix"]
CMD ["serve", "--host", "0.0.0.0", "--port", "8000"]
