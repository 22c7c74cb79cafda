"""Caffe and its forks: files, data, layers, nets and solvers."""
