import os

# Both are read when the library is first imported.
os.environ.setdefault("KERAS_BACKEND", "jax")
os.environ.update(JAX_NUM_CPU_DEVICES="4", JAX_PLATFORMS="cpu", HF_HUB_OFFLINE="1")
