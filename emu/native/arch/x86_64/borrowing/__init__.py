"""Running on the host's processor the instructions that unicorn lacks or gets wrong."""
