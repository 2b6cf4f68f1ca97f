#!/usr/bin/env bash
# Runs a quick choice of the tests at the lowest versions that pyproject.toml allows for the required
# libraries and the light extras. It takes the compiled core from the installed feedline.
# Needs that feedline and the `test-floors` extra on the PATH, and SeaweedFS as test-remote does.
set -euo pipefail
cd "$(dirname "$0")/../.."
env=build/floors
light=(parquet zstd array-record s3 gcs http hf sftp)

uv venv --quiet --clear --python "$(command -v python)" $env
install=(uv pip install --quiet --python $env --requirements pyproject.toml)
# The lowest release that has a wheel for this Python, so that nothing is compiled.
"${install[@]}" --resolution lowest-direct --only-binary :all: "${light[@]/#/--extra=}"
uv pip freeze --quiet --python $env >$env/floors.txt
"${install[@]}" --constraints $env/floors.txt --extra test-floors
xargs <$env/floors.txt

core=$(python -c 'from feedline._native import core; print(core.__file__)')
packages=$($env/bin/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
cp -R src/feedline "$packages"
cp "$(dirname "$core")"/_core_*.so "$packages/feedline/_native"

unset PYTHONPATH
tests=(
  tests/frozen
  tests/codecs/test_{decode,conversion,depth}.py
  tests/formats/test_{parquet,tfds}.py
  tests/cli/test_commands.py
  tests/cli/test_preview.py
  tests/store/test_{command,contents}.py
  tests/remote/test_{remote,origins,hub,ftp_and_sftp}.py
  tests/remote/test_opening.py::test_{every_storage,objects_stored_with_a_gzip_encoding}
)
left_out=(
  # The slowest.
  tests/remote/test_remote.py::test_a_listing_of_over_a_thousand_objects_is_whole
  tests/codecs/test_decode.py::test_imagenet_photos
  # It writes a 12-bit TIFF, which the lowest imagecodecs cannot pack.
  tests/codecs/test_conversion.py::test_pillow_images_of_deep_files_equal_the_files
  # Pillow 11 and 12 open a grey AVIF as RGB, and its grey is then off by 1 in 10,000.
  'tests/codecs/test_depth.py::test_floats_keep_every_level_and_uint8_is_scaled[1-avif]'
)
$env/bin/python -m pytest -q "${tests[@]}" "${left_out[@]/#/--deselect=}" "$@"
