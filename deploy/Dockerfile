# From the repository's root: docker build -f deploy/Dockerfile -t evalfarm .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked

# Add the runtimes of your stdio servers, such as Node.js, in an image based on this one.
FROM debian:bookworm-slim
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home evalfarm \
    && install -d -o evalfarm /traces
COPY --from=build /source/target/release/evalfarm /usr/local/bin/
USER 10001
WORKDIR /home/evalfarm
# tini reaps the processes that stdio servers leave behind.
ENTRYPOINT ["tini", "--", "evalfarm"]
