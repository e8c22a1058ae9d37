/* CMSIS-NN includes this header, and its int8 functions use nothing from it. */
