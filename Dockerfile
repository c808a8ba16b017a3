# Any Debian image with Python 3.14 and pip.
ARG BASE_IMAGE=docker.io/library/python:3.14-slim

FROM $BASE_IMAGE AS build
RUN pip install --no-cache-dir uv
ENV UV_PROJECT_ENVIRONMENT=/opt/samplewise UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1
WORKDIR /source
COPY pyproject.toml uv.lock README.md ./
RUN uv sync --locked --no-dev --extra heic --no-install-project
COPY app app
COPY samplewise samplewise
COPY migrations migrations
RUN uv sync --locked --no-dev --extra heic --no-editable

FROM $BASE_IMAGE
# For PDFs that do not embed their fonts: Latin, Cyrillic and Greek, then Chinese and Korean, then Japanese.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends fonts-liberation fonts-dejavu-core fonts-wqy-zenhei fonts-ipafont-gothic \
    && rm -rf /var/lib/apt/lists/*
RUN useradd --system --uid 10001 --create-home samplewise && install -d -o samplewise /data
COPY --from=build /opt/samplewise /opt/samplewise
ENV PATH=/opt/samplewise/bin:$PATH SAMPLEWISE_STORE=/data
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=5s --start-period=60s \
    CMD ["python", "-c", "import urllib.request as web; web.urlopen('http://127.0.0.1:8000/health/ready')"]
ENTRYPOINT ["samplewise"]
CMD ["serve", "--host", "0.0.0.0"]
