# An image with nothing in it but a static sublet.
#
#   docker build --tag sublet .     builds from source, on any system
#   deploy/up                       builds with this machine's cargo, and pulls nothing

FROM scratch AS empty
# A new volume takes its owner from the folder that it is mounted on. This makes two empty ones.
COPY --chown=65532:65532 deploy/empty /data
COPY --chown=65532:65532 deploy/empty /certs
USER 65532:65532
ENV SUBLET_IN_CONTAINER=1
ENTRYPOINT ["/sublet"]

FROM empty AS prebuilt
COPY target/static/sublet /sublet

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN deploy/build-static

FROM empty AS source
COPY --from=build /source/target/static/sublet /sublet
