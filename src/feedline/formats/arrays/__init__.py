"""Files of named arrays: npy, npz, MATLAB, HDF5, and tables whose cells are pixels."""
