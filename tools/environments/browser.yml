# The browser in which the profile report is tested, with the libraries and the
# font that it expects of a desktop.
channels:
  - conda-forge
dependencies:
  - firefox=157.0
  - geckodriver=0.37.1
  - gtk3
  - alsa-lib
  - dbus
  - xorg-libxtst
  - font-ttf-ubuntu
