from fedsurv.cli import main

main()
