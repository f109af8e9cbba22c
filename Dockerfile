# A server from the platform wheel in dist/, which `make wheel` builds. docs/deploying.md says how to run it.
FROM python:3.12-slim

RUN --mount=type=bind,source=dist,target=/dist \
    pip install --no-cache-dir /dist/tritforge-*-manylinux*_"$(uname -m)".whl

# A new volume takes this folder's owner.
RUN groupadd --gid 10001 tritforge \
    && useradd --uid 10001 --gid 10001 --home-dir /data --no-create-home tritforge \
    && install -d -o tritforge -g tritforge -m 700 /data
ENV HOME=/data TRITFORGE_HOME=/data
USER 10001:10001
WORKDIR /data
VOLUME /data

EXPOSE 8080
# The first start may download a model before it listens.
HEALTHCHECK --start-period=30m --timeout=10s \
    CMD ["python", "-I", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8080); c.request('GET', '/health'); exit(c.getresponse().status != 200)"]

# With no shell in between, `docker stop` reaches the server. On this address it refuses to start without
# TRITFORGE_API_KEY, which is given to the container and never built into the image.
ENTRYPOINT ["tritforge", "serve", "--host", "0.0.0.0"]
